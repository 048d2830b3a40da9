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

ROWS, ROUNDS = 40_000, 240
"""With the brake a round takes a second, so even a slow machine is through three changes of size first."""
HOOKS = """
import gc, os, pathlib, shutil, sys, weakref

matrices = weakref.WeakSet()

def counting(build):
    def count_and_build(matrix, *arguments, **options):
        if options.get("ref") is not None:
            gc.disable()  # No matrix may wait for a collection.
            print("Matrices held before this one:", len(matrices), file=sys.stderr)
            matrices.add(matrix)
        build(matrix, *arguments, **options)
    return count_and_build

def telling(read):
    def tell_and_read(texts):
        print(f"Process {os.getpid()} parses the journal", file=sys.stderr)
        return read(texts)
    return tell_and_read

def disk_usage(path, original=shutil.disk_usage):
    full = pathlib.Path(path).name == "rank-0" and os.path.exists(os.environ["FULL"])
    return original(path)._replace(free=0) if full else original(path)

class Hook:
    def find_spec(self, name, *_):
        if name == "xgboost.training":
            from xgboost.core import QuantileDMatrix
            QuantileDMatrix.__init__ = counting(QuantileDMatrix.__init__)
        if name == "xgbjob_worker.boosting.training.segments":
            from xgbjob_worker.boosting.model import json_text
            json_text.read = telling(json_text.read)

sys.meta_path.insert(0, Hook())
shutil.disk_usage = disk_usage
"""
"""Says how many matrices a rank holds as it builds one, and who parses trees. Rank 0's disk can seem full."""


class ScalingRunner(Runner):
    def scale(self, workers):
        """Call it between two statuses."""
        self._job = self._job.replace(spec=self._job.spec.replace(workers=workers))


def test_rounds_go_on_while_the_shards_of_another_size_are_loaded_if_there_is_room(tmp_path, monkeypatch):
    breakpoints = Breakpoints(tmp_path / ".breakpoints")
    brake = Brake(tmp_path / ".brake", 20, then=breakpoints.env["PYTHONPATH"])
    with (brake.folder / "sitecustomize.py").open("a") as program:
        program.write(f"\nexec({HOOKS!r}, {{}})")
    full = tmp_path / ".full"
    for name, value in (breakpoints.env | {"PYTHONPATH": str(brake.folder), "FULL": str(full)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    spec = shops.job(tmp_path, rows=ROWS, large=True, rounds=ROUNDS, workers=2, resources={"cpu": 1})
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
                shared = all(rows) and (len(rows), sum(rows)) == (workers, ROWS)
                return status.rounds_done and not status.reason and shared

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
        assert not any("Training stops before" in line for line in lines)

        full.touch()
        runner.scale(2)
        assert trains_on(2).workers[0].pid == first.workers[0].pid
        brake.release()
        *_, last = statuses

    log = "\n".join(lines)
    assert (last.phase, last.restarts, last.rounds_done) == ("Succeeded", 0, ROUNDS)
    starts = [int(found) for found in re.findall(r"Generation \d+ starts .* at round (\d+)", log)]
    assert [start > before for start, before in zip(starts[1:3], held, strict=True)] == [True, True]
    assert log.count("ends: the number of workers has changed\n") == 3
    assert "Lost touch" not in log
    assert re.search("Training stops before the rows for 2 ranks are loaded: .* scratch", log)
    assert re.findall(r"Matrices held before this one: (\d+)", log) == ["0"] * (2 + 3 + 1 + 2)
    parsers = {int(pid) for pid in re.findall(r"Process (\d+) parses the journal", log)}
    assert (len(parsers), first.workers[0].pid in parsers) == (2, False), "only newcomers lack the trees"
