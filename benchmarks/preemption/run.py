"""Runs one contender's job while the trace is replayed, and records what it held and how far it came.

python -m benchmarks.preemption.run FOLDER
"""

import os
import sys
import time
from functools import partial
from importlib import import_module
from threading import Thread

from benchmarks.preemption.plan import WORKERS, Run
from benchmarks.preemption.results import Held, Result
from benchmarks.preemption.trace import Preemption
from tests.runtime.spot_nodes import SpotNodes
from xgbjob_worker.boosting.model.digest import trees_sha256
from xgbjob_worker.boosting.model.forest import Forest


def replay(trace: list[Preemption], nodes: SpotNodes, began: float) -> None:
    """Adds and preempts nodes at their times. Where the two fall together, the new node comes first."""
    steps = [(loss.new_node_at, partial(nodes.add, loss.new_node)) for loss in trace]
    steps += [(loss.at, partial(nodes.preempt, loss.node, loss.notice)) for loss in trace]
    for at, step in sorted(steps, key=lambda step: step[0]):
        time.sleep(max(0, began + at - time.monotonic()))
        print(f"At {at:.1f} s: {step.func.__name__}{step.args}")
        step()


def measure(run: Run) -> Result:
    """A contender's `supervisor` yields the function that trains, which returns the model's file."""
    contender, nodes = import_module(f"{__package__}.on_{run.contender}"), SpotNodes(WORKERS)
    with contender.supervisor(run, nodes) as train:
        began = time.monotonic()
        Thread(target=replay, args=[run.trace, nodes, began], daemon=True).start()
        model = train()
        ended = time.monotonic()
        pods = [pod for pod in nodes.pods if pod.began]
        losses = sum(pod.notice is not None for pod in pods)
    forest = Forest.parse(model.read_bytes())
    assert forest.layout.rounds == run.plan.rounds, f"the model has {forest.layout.rounds} rounds"
    progress = map(str.split, run.progress.read_text().splitlines())
    return Result(
        seconds=ended - began,
        trees_sha256=trees_sha256(forest),
        losses=losses,
        held=[Held(pod.name, pod.began - began, min(pod.ended or ended, ended) - began) for pod in pods],
        progress=[(round(float(at) - began, 2), int(rounds)) for at, rounds in progress],
    )


if __name__ == "__main__":
    run = Run.of(sys.argv[1])
    measure(run).save(run)
    os._exit(0)  # This is the first process of its namespace, so all others end with it.
