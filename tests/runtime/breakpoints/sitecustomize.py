"""Holds a job's processes at the event that a test has armed. See `Breakpoints`, which is the test's side.

Python imports this into every process that has this folder on its PYTHONPATH. It sees the events through
Python's audit hooks and XGBoost's public calls, so the code under test knows nothing of it.
"""

import collections
import functools
import json
import os
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["BREAKPOINTS"])
ARMED = FOLDER / "armed.json"
WORKERS = FOLDER / "workers"
CHECKPOINT_SECONDS = 8
CRAWL_SECONDS = 0.5
INPUTS = ".csv", ".parquet"
opened = collections.Counter()


def armed():
    return json.loads(ARMED.read_text())


def hold(event, applies=lambda _: True):
    """If this event is armed, tells the test that it has come, and waits until another is armed."""
    point = armed()
    if point["event"] == event and applies(point):
        (FOLDER / f"reached-{point['number']}-{os.getpid()}").touch()
        while armed() == point:
            time.sleep(0.01)


def await_checkpoint(rounds):
    """Keeps a rank from running past the armed checkpoint, which is written in the background.

    A lone rank can get here in a generation that the last fault has ended, so that its rounds reach no
    tracker until it notices. It therefore goes on by one round now and then.
    """
    point, deadline = armed(), time.monotonic() + CHECKPOINT_SECONDS
    if point["event"] == "checkpoint" and rounds >= point["round"]:
        while armed() == point and time.monotonic() < deadline:
            time.sleep(0.01)


def scaled_to():
    return int(WORKERS.read_text()) if WORKERS.exists() else None


def on_audit(name, arguments):
    if name == "socket.connect":
        hold("start")
    elif name == "os.rename":
        target = Path(arguments[1])
        if target.parent.name == "checkpoints":
            hold("checkpoint", lambda point: int(target.stem.split("-")[1]) >= point["round"])
        hold("save", lambda point: point["file"] == target.name)
    elif name == "open" and (file := str(arguments[0])).endswith((*INPUTS, "_SUCCESS")):
        opened[file] += 1
        if file.endswith(INPUTS):
            hold("loading", lambda point: opened[file] >= point["read"])
        elif arguments[2] & os.O_CREAT:
            hold("save", lambda point: point["file"] == "_SUCCESS")


def before(owner, method, check):
    original = getattr(owner, method)

    @functools.wraps(original)
    def checked(*arguments, **options):
        check(*arguments)
        return original(*arguments, **options)

    setattr(owner, method, checked)


class XGBoostHook:
    """Wraps XGBoost's calls once it is imported. It leaves that to the processes that do so anyway."""

    def find_spec(self, name, *_):
        if name != "xgboost.training":
            return
        from xgboost import collective
        from xgboost.core import Booster

        def on_round(_, rows, index, *__):
            if rows.num_col() == 1:  # A trial, on made-up rows.
                return
            if scaled_to() not in (None, collective.get_world_size()):
                time.sleep(CRAWL_SECONDS)
            hold("round", lambda point: index >= point["round"] and collective.get_rank() == point["rank"])
            await_checkpoint(index)

        before(collective.CommunicatorContext, "__enter__", lambda _: hold("rendezvous"))
        before(Booster, "update", on_round)
        before(Booster, "inplace_predict", lambda model, *_: hold("scoring", lambda _: model.attr("xgbjob")))


class RunnerHook:
    """Lets the spec change under `xgbjob run`, which has no way to scale a job."""

    def find_spec(self, name, *_):
        if name != "xgbjob.local.runner":
            return
        from xgbjob_api import lifecycle

        def decide(job, observation, decide=lifecycle.decide):
            spec = job.spec.replace(workers=scaled_to() or job.spec.workers)
            return decide(job.replace(spec=spec), observation)

        lifecycle.decide = decide


sys.meta_path[:0] = XGBoostHook(), RunnerHook()
# The tracker and the workers are forked, and the runner, which must not be held, is not.
os.register_at_fork(after_in_child=functools.cache(lambda: sys.addaudithook(on_audit)))
