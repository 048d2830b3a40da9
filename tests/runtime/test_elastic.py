"""Elastic jobs on too few nodes. XGBJOB_CHAOS_RUNS sets how many random histories of nodes are run."""

import os
import random

import pytest

from tests.brake import Brake
from tests.runtime import shops
from tests.runtime.jobs import manifest, run
from tests.runtime.spot_nodes import SpotNodes
from tests.runtime.spot_runner import SpotCluster, SpotRunner
from xgbjob.local.config import JobConfig, RunOptions
from xgbjob.manifest import load

ROWS, ROUNDS, WORKERS = 6000, 300, 3
RUNS = int(os.environ.get("XGBJOB_CHAOS_RUNS", "1"))


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    params = {"max_depth": 3, "subsample": 0.8}
    return shops.job(
        tmp_path_factory.mktemp("rows"), rows=ROWS, large=True, rounds=ROUNDS, params=params, workers=1
    )


@pytest.fixture(scope="module")
def trees(spec, tmp_path_factory):
    return run(spec, tmp_path_factory.mktemp("alone")).succeeded().status["model"]["treesSha256"]


def statuses_of(spec, cluster, folder, log=print):
    config = JobConfig(load(manifest(spec)), RunOptions(checkpoint_dir=str(folder)), cluster)
    return SpotRunner(cluster, config, 0.1, log).statuses()


def test_a_job_whose_rows_may_not_fit_on_fewer_loads_none_and_says_why(spec, trees, tmp_path):
    spec, lines = spec | {"workers": 2, "minWorkers": 1, "resources": {"cpu": 1, "memory": "64Mi"}}, []
    with SpotNodes(1) as nodes, SpotCluster(nodes) as cluster:
        statuses = statuses_of(spec, cluster, tmp_path, lambda _, line: lines.append(line))
        waiting = next(status for status in statuses if "it waits until 2 workers" in (status.message or ""))
        assert waiting.message.endswith("of memory")
        nodes.add(1)
        *_, last = statuses
    assert last.model.trees_sha256 == trees
    assert not any("of 1 holds" in line for line in lines)


@pytest.mark.parametrize("seed", range(RUNS))
def test_no_history_of_nodes_changes_the_trees(seed, spec, trees, tmp_path, monkeypatch):
    """Nodes come and go at any stage of a resize. The job flaps, so it also takes in spares late."""
    dice, brake = random.Random(seed), Brake(tmp_path / ".brake", 20)
    monkeypatch.setenv("PYTHONPATH", str(brake.folder))
    spec = spec | {
        "workers": WORKERS,
        "minWorkers": 1,
        "runPolicy": {"shrinkAfterSeconds": 0, "backoffLimit": 0},
    }
    there, sizes = list(range(dice.randint(1, WORKERS))), set()
    with SpotNodes(len(there)) as nodes, SpotCluster(nodes) as cluster:
        statuses = statuses_of(spec, cluster, tmp_path)
        status = next(status for status in statuses if status.rounds_done)
        for node in range(WORKERS, WORKERS + 4):
            if len(there) == WORKERS or (len(there) > 1 and dice.random() < 0.5):
                nodes.preempt(there.pop(dice.randrange(len(there))), dice.choice([0, 30]))
            else:
                nodes.add(node)
                there.append(node)
            for _ in range(dice.randint(1, 8)):
                sizes.add((status := next(statuses)).active_workers)
        since = status.rounds_done
        next(status for status in statuses if status.rounds_done > since + 1)
        brake.release()
        *_, last = statuses
    print("sizes:", *sizes)
    assert (last.phase, last.rounds_done) == ("Succeeded", ROUNDS)
    assert last.model.trees_sha256 == trees
