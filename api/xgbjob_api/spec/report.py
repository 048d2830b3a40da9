"""`spec.report`: what a job finds out about its model on held-out rows, beyond what every report has."""

from pydantic import Field

from xgbjob_api.base import Section
from xgbjob_api.spec.data import Column


class HeldOutPredictions(Section):
    """Writes the prediction of every validation and test row to `held-out/`, as Parquet.

    With `data.split.folds`, a row is predicted by the fold that held it out.
    """

    keep: list[Column] | None = None
    """Input columns to carry along into the predictions."""


class ReportOptions(Section):
    """What the report of a `train` or `evaluate` job has beyond the usual."""

    segments: list[Column] | None = Field(None, min_length=1, max_length=8)
    """Columns, which need not be features. The report has the metrics of each value with 5 rows or more."""
    predictions: HeldOutPredictions | None = None

    @property
    def columns(self) -> list[Column]:
        """The input columns that held-out rows must carry."""
        return [*(self.segments or ()), *((self.predictions and self.predictions.keep) or ())]
