"""`spec.promote`: the new model replaces the current one only if it is better."""

from pydantic import Field

from xgbjob_api.base import Section
from xgbjob_api.locations import Location


class Promote(Section):
    """Scores the current model on this job's held-out rows, and replaces it if the new one is better."""

    to: Location
    """The folder that keeps the promoted models and names the current one; `{name}`, `{namespace}` and
    `{uid}` are filled in."""
    metric: str | None = Field(None, pattern=r"^(validation|test)-.+$", max_length=128)
    """What both models are compared by, such as `test-auc`. Default: the metric that the job watches, on the
    test rows if there are any, or else on the validation rows."""
    min_gain: float = Field(0, ge=0, allow_inf_nan=False)
    """By how much the new model must be better, at least. A tie keeps the current one."""
