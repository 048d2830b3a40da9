"""Scales a running job, as `kubectl scale` does. `xgbjob run` has no way to, so the test is its runner."""

import re

import yaml

from tests.brake import Brake
from tests.runtime import shops
from tests.runtime.breakpoints import Breakpoints
from tests.runtime.jobs import manifest
from xgbjob.local.config import JobConfig, RunOptions
from xgbjob.local.node import LocalNode
from xgbjob.local.runner import Runner
from xgbjob.manifest import load

ROWS = 40_000


class ScalingRunner(Runner):
    def scale(self, workers):
        """Call it between two statuses."""
        self._job = self._job.replace(spec=self._job.spec.replace(workers=workers))


def test_rounds_go_on_while_the_shards_of_another_size_are_loaded(tmp_path, monkeypatch):
    breakpoints = Breakpoints(tmp_path / ".breakpoints")
    brake = Brake(tmp_path / ".brake", 20, then=breakpoints.env["PYTHONPATH"])
    for name, value in (breakpoints.env | {"PYTHONPATH": str(brake.folder)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    spec = shops.job(tmp_path, rows=ROWS, large=True, rounds=80, workers=2, resources={"cpu": 1})
    (path := tmp_path / "job.yaml").write_text(yaml.safe_dump(manifest(spec)))
    lines, held = [], []

    with LocalNode() as node:
        config = JobConfig(load(path), RunOptions(), node)
        runner = ScalingRunner(node, config, 0.1, lambda _, line: lines.append(line))
        statuses = runner.statuses()

        def wait_for(condition):
            return next(status for status in statuses if condition(status))

        def trains_on(workers):
            def holds(status):
                rows = [rank.rows or 0 for rank in status.workers]
                return status.rounds_done and not status.reason and (len(rows), sum(rows)) == (workers, ROWS)

            return wait_for(holds)

        first = status = trains_on(2)
        for workers in (3, 1):
            breakpoints.arm("loading", read=1)
            runner.scale(workers)
            since = wait_for(lambda _, workers=workers: breakpoints.waiting == workers).rounds_done
            held.append(wait_for(lambda status, since=since: status.rounds_done > since).rounds_done)
            breakpoints.arm(None)
            status = trains_on(workers)
            assert status.workers[0].pid == first.workers[0].pid
        wait_for(lambda _: len(list(node.scratch.glob("worker-*/rank-0/rows-*"))) == 1)
        brake.release()
        *_, last = statuses

    log = "\n".join(lines)
    assert (last.phase, last.restarts, last.rounds_done) == ("Succeeded", 0, 80)
    starts = [int(found) for found in re.findall(r"Generation \d+ starts .* at round (\d+)", log)]
    assert [start > before for start, before in zip(starts[1:], held, strict=True)] == [True, True]
    assert log.count("ends: the number of workers has changed\n") == 2
    assert "Lost touch" not in log
    assert "Training stops before" not in log
