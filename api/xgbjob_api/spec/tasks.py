"""What a job does with its data: `train`, `evaluate` or `predict`, and the gate on the result."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Discriminator, Field, Tag, model_validator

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


class ThresholdGoal(Section):
    """What to choose a threshold for, on the validation rows. Set exactly one field."""

    # CEL cannot see into a field that may also be a number, so the schema itself holds the rule.
    model_config = ConfigDict(json_schema_extra={"minProperties": 1, "maxProperties": 1})

    maximize: Literal["f1"] | None = None
    """The highest value of this metric."""
    precision: float | None = Field(None, gt=0, le=1)
    """The most recall at this precision or more."""
    recall: float | None = Field(None, gt=0, le=1)
    """The most precision at this recall or more."""

    @model_validator(mode="after")
    def _has_one_goal(self) -> Self:
        if [self.maximize, self.precision, self.recall].count(None) != 2:
            raise ValueError("set exactly one of maximize, precision and recall")
        return self


Threshold = Annotated[
    Annotated[float, Field(allow_inf_nan=False), Tag("float")] | Annotated[ThresholdGoal, Tag("dict")],
    Discriminator(lambda value: "dict" if isinstance(value, dict | ThresholdGoal) else "float"),
]


class Train(Section):
    """Trains a model."""

    rounds: int = Field(ge=1, le=1_000_000)
    """Boosting rounds. With `initialModel`, the rounds to add."""
    params: dict[str, Any] = Field(default_factory=dict)
    """XGBoost's parameters, by its own names and aliases."""
    early_stopping: EarlyStopping | None = None
    initial_model: Location | None = None
    """A job's output folder, a `promote.to` or a model file to continue from. Its parameters are the
    defaults of `params`."""
    threshold: Threshold | None = None
    """The probability from which a binary model predicts the positive class, or for `binary:logitraw` the
    margin. Give a number, or one goal to choose it for on the validation rows. The model stores it."""


class Evaluate(Section):
    """Scores a model on `data.test`."""

    model: Location
    """A job's output folder, or a model file."""
    metrics: list[str] | None = Field(None, min_length=1)
    """XGBoost's metrics, or `precision`, `recall`, `f1`, `accuracy`, `brier` and `r2`. Default: the metric of
    the model's objective."""


class Contributions(Section):
    """Adds SHAP values to the predictions: what each feature adds to a row's margin."""

    top: int | None = Field(None, ge=1, le=100)
    """Gives each row's so many largest, with feature and value. Default: a column for every feature, and one
    for the bias."""


class Predict(Section):
    """Writes Parquet predictions for `data.test`, one row for each input row, in the input's order."""

    model: Location
    """A job's output folder, or a model file."""
    keep: list[Column] | None = None
    """Input columns to carry along into the predictions."""
    threshold: float | None = Field(None, allow_inf_nan=False)
    """Overrides the threshold that is stored with a binary model."""
    contributions: Contributions | None = None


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
