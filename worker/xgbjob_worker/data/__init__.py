"""From `spec.data` to each rank's batches. `loading.py` tells the steps in order."""

from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.loading import load
from xgbjob_worker.data.schema import Feature, Label, Schema
from xgbjob_worker.data.shard import Shard

__all__ = ["Batch", "Feature", "Label", "Schema", "Shard", "load"]
