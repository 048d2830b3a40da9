"""From `spec.data` to each rank's batches. `loading.py` tells the steps in order."""

from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.loading import Loader, load
from xgbjob_worker.data.plan import Plan
from xgbjob_worker.data.prediction_parts import PredictionParts
from xgbjob_worker.data.schema import Feature, Label, Schema
from xgbjob_worker.data.spool.shard import Shard

__all__ = ["Batch", "Feature", "Label", "Loader", "Plan", "PredictionParts", "Schema", "Shard", "load"]
