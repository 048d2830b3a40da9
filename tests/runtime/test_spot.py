"""An elastic job on nodes that come and go, whose workers are observed as pods are."""

from tests.brake import Brake
from tests.runtime import shops
from tests.runtime.jobs import manifest, run
from tests.runtime.spot_nodes import SpotNodes
from tests.runtime.spot_runner import SpotCluster, SpotRunner
from xgbjob.local.config import JobConfig, RunOptions
from xgbjob.manifest import load

ROWS, ROUNDS = 4000, 200
"""With the brake a round takes a second, so even a slow machine is through both changes of size first."""


def test_a_job_loses_the_room_for_two_of_four_workers_and_gets_it_back(tmp_path, monkeypatch):
    spec = shops.job(tmp_path, rows=ROWS, rounds=ROUNDS, params={"max_depth": 3}, workers=1)
    alone = run(spec, tmp_path / "alone").succeeded()
    spec |= {"workers": 4, "minWorkers": 2, "runPolicy": {"shrinkAfterSeconds": 1, "backoffLimit": 0}}
    brake = Brake(tmp_path / ".brake", 20)
    monkeypatch.setenv("PYTHONPATH", str(brake.folder))

    with SpotNodes(4) as nodes, SpotCluster(nodes) as cluster:
        config = JobConfig(load(manifest(spec)), RunOptions(checkpoint_dir=str(tmp_path)), cluster)
        statuses = SpotRunner(cluster, config, 0.1, print).statuses()

        def trains_on(workers):
            """Returns a status after that many workers, who hold all the rows, have finished a round."""
            since = None
            for status in statuses:
                rows = [rank.rows for rank in status.workers if rank.rows]
                if (status.active_workers, len(rows), sum(rows)) != (workers, workers, ROWS):
                    since = None
                elif since is None:
                    since = status.rounds_done
                elif status.rounds_done > since + 1:
                    return status
            raise AssertionError(f"the job ended first: {status}")

        trains_on(4)
        nodes.preempt(0)
        nodes.preempt(2, notice=30)
        trains_on(2)
        nodes.add(4)
        nodes.add(5)
        assert trains_on(4).rounds_done < ROUNDS
        brake.release()
        *_, last = statuses

    assert (last.phase, last.rounds_done) == ("Succeeded", ROUNDS)
    assert last.model.trees_sha256 == alone.status["model"]["treesSha256"]
