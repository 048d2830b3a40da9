"""`xgbjob-worker`, which goes under its node's quota once it has imported what a training job needs."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

import pandas  # noqa: F401  XGBoost and Arrow import it where it is installed.

import xgbjob_worker.data.read.formats.parquet
import xgbjob_worker.kinds.train.task  # noqa: F401
from benchmarks.preemption import quota
from xgbjob_api.protocol.launch import WorkerLaunch
from xgbjob_worker import process
from xgbjob_worker.commands import worker
from xgbjob_worker.process import replace_with


def become_launcher(_: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """A rank that XGBoost has deadlocked starts Python again in its pod. That start is like any other."""
    quota.lift()
    replace_with(["-m", __spec__.name, "launcher"], environment)


if __name__ == "__main__":
    process.replace_with = become_launcher
    quota.join()
    run = worker._run_launcher if "launcher" in sys.argv else worker.run
    sys.exit(run(WorkerLaunch.from_environment(os.environ)))
