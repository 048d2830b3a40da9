"""What a job does with its data: `train`, `evaluate` or `predict`, and the gate on the result."""

from typing import Any

from pydantic import Field

from xgbjob_api.base import Rule, Section
from xgbjob_api.locations import Location
from xgbjob_api.spec.data import Column


class EarlyStopping(Section):
    """Stops when a validation metric stops improving, and cuts the model at its best round."""

    rounds: int = Field(ge=1)
    """Rounds without an improvement after which training stops."""
    metric: str | None = Field(None, min_length=1)
    """The metric to watch, such as `auc` or `validation-auc`. Default: the last on validation."""
    min_delta: float = Field(0, ge=0)
    """The smallest change that counts as an improvement."""


class Train(Section):
    """Trains a model."""

    rounds: int = Field(ge=1, le=1_000_000)
    """Boosting rounds. With `initialModel`, the rounds to add."""
    params: dict[str, Any] = Field(default_factory=dict)
    """XGBoost's parameters, by its own names and aliases."""
    early_stopping: EarlyStopping | None = None
    initial_model: Location | None = None
    """A job's output folder or a model file to continue from. Its parameters are the defaults of `params`."""


class Evaluate(Section):
    """Scores a model on `data.test`."""

    model: Location
    """A job's output folder, or a model file."""
    metrics: list[str] | None = Field(None, min_length=1)
    """XGBoost's metric names. Default: the metric of the model's objective."""


class Predict(Section):
    """Writes Parquet predictions for `data.test`, one row for each input row, in the input's order."""

    model: Location
    """A job's output folder, or a model file."""
    keep: list[Column] | None = None
    """Input columns to carry along into the predictions."""


class Requirement(Section):
    """A bound that a final metric must meet."""

    metric: str = Field(min_length=1)
    """A key of `status.metrics`, such as `validation-auc`."""
    min: float | None = None
    """The lowest value that passes."""
    max: float | None = None
    """The highest value that passes."""

    rules = (
        Rule(
            "set min, max or both",
            "has(self.min) || has(self.max)",
            lambda bound: bound.min is not None or bound.max is not None,
        ),
        Rule(
            "min must not be above max",
            "!has(self.min) || !has(self.max) || self.min <= self.max",
            lambda bound: bound.min is None or bound.max is None or bound.min <= bound.max,
        ),
    )
