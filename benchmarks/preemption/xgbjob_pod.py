"""`xgbjob-worker`, which goes under its node's quota once it has imported what a training job needs."""

import pandas  # noqa: F401  XGBoost and Arrow import it where it is installed.

import xgbjob_worker.data.read.formats.parquet
import xgbjob_worker.kinds.train.task  # noqa: F401
from benchmarks.preemption import quota
from xgbjob_worker.commands import worker

if __name__ == "__main__":
    quota.join()
    worker.main()
