"""`spec.tune`: a search for the parameters of a `train` job."""

from typing import Any, Literal

from pydantic import Field

from xgbjob_api.base import Rule, Section


class Dimension(Section):
    """The values that one parameter may take: a range, or a list."""

    min: float | None = None
    """The lowest value. A parameter that counts, such as `max_depth`, gets whole numbers."""
    max: float | None = None
    """The highest value."""
    log: bool | None = None
    """Draws from the range on a logarithmic scale."""
    values: list[Any] | None = Field(None, min_length=1, max_length=64)
    """The values to choose from."""

    rules = (
        Rule(
            "set either min and max, or values",
            "has(self.values) ? !(has(self.min) || has(self.max) || has(self.log))"
            " : has(self.min) && has(self.max)",
            lambda own: (
                (own.min, own.max, own.log) == (None, None, None)
                if own.values
                else None not in (own.min, own.max)
            ),
        ),
        Rule(
            "min must be below max",
            "!has(self.min) || !has(self.max) || self.min < self.max",
            lambda own: own.min is None or own.max is None or own.min < own.max,
        ),
        Rule(
            "a range with log must lie above 0",
            "!has(self.log) || !self.log || !has(self.min) || self.min > 0.0",
            lambda own: not own.log or own.min is None or own.min > 0,
        ),
    )


class Tune(Section):
    """Searches for the parameters that score best on the validation rows, and trains the model with them."""

    trials: int = Field(ge=1, le=1000)
    """How many sets of parameters to try. The first is `train.params` as written."""
    metric: str | None = Field(None, min_length=1)
    """The metric to improve, such as `auc` or `validation-auc`. Default: the one that early stopping watches,
    or else the last."""
    space: dict[str, Dimension] | None = Field(None, min_length=1, max_length=32)
    """The parameters to vary, by XGBoost's names. Default: a space that suits the objective."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    """How Optuna chooses the next parameters. A grid ends once all of its points are tried."""
    prune: bool = True
    """Ends a trial early when it falls well behind earlier ones."""
    seed: int = Field(0, ge=0)
    """Decides the sampler's draws."""
    budget_seconds: int | None = Field(None, ge=1)
    """Starts no further trial once the finished ones have taken this long. The trials then depend on the
    job's speed."""
