"""Loads the rows that `spec.data` names as each rank's batches. `loading.py` tells the steps in order.

There are four stages, and none imports a later one: `read`, `types`, `partition` and `spool`. Each is used
through its `__init__.py`, and gets its settings from `plan.py`.
"""

from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.extent import table_of_files, table_of_shard
from xgbjob_worker.data.loading import Loader, load
from xgbjob_worker.data.partition import Fold, Period, Periods
from xgbjob_worker.data.plan import LoadPlan
from xgbjob_worker.data.prediction_parts import PredictionParts
from xgbjob_worker.data.sampling import sample
from xgbjob_worker.data.scan import Scan, ScanSummary
from xgbjob_worker.data.schema import Feature, Label, Schema, reads_alike
from xgbjob_worker.data.spool import Shard, truth_digest

__all__ = [
    "Batch",
    "Feature",
    "Fold",
    "Label",
    "LoadPlan",
    "Loader",
    "Period",
    "Periods",
    "PredictionParts",
    "Scan",
    "ScanSummary",
    "Schema",
    "Shard",
    "load",
    "reads_alike",
    "sample",
    "table_of_files",
    "table_of_shard",
    "truth_digest",
]
