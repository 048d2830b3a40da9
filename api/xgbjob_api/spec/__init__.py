"""What a user writes under `spec`. The CRD and the field reference are generated from these models."""

from xgbjob_api.spec.data import Data, Filter, Offset, Positive, Split
from xgbjob_api.spec.federated import Expose, Federated, Party, PartyData
from xgbjob_api.spec.function import Function
from xgbjob_api.spec.job import JobSpec
from xgbjob_api.spec.pods import Resources, Scheduling
from xgbjob_api.spec.policy import Checkpoint, RunPolicy
from xgbjob_api.spec.promote import Promote
from xgbjob_api.spec.report import HeldOutPredictions, ReportOptions
from xgbjob_api.spec.script import Script
from xgbjob_api.spec.tasks import (
    Contributions,
    EarlyStopping,
    Evaluate,
    Predict,
    Requirement,
    ThresholdGoal,
    Train,
)
from xgbjob_api.spec.tracking import Mlflow, Tracking
from xgbjob_api.spec.tune import Dimension, Tune
from xgbjob_api.spec.upload import Upload

__all__ = [
    "Checkpoint",
    "Contributions",
    "Data",
    "Dimension",
    "EarlyStopping",
    "Evaluate",
    "Expose",
    "Federated",
    "Filter",
    "Function",
    "HeldOutPredictions",
    "JobSpec",
    "Mlflow",
    "Offset",
    "Party",
    "PartyData",
    "Positive",
    "Predict",
    "Promote",
    "ReportOptions",
    "Requirement",
    "Resources",
    "RunPolicy",
    "Scheduling",
    "Script",
    "Split",
    "ThresholdGoal",
    "Tracking",
    "Train",
    "Tune",
    "Upload",
]
