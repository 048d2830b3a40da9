"""What a model expects of its input: `schema.json`."""

from typing import Any, Self

from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.spec.data import Positive
from xgbjob_worker.data import limits

SCHEMA_VERSION = 1


class Feature(Record):
    """One input column of a model."""

    name: str
    """Its name in the model."""
    column: str
    """Its name in the files. A column with no name is known by its position."""
    type: str = "number"
    """`number`, `category`, `boolean` (0 or 1), `date` (days since 1970) or `time` (seconds of the day)."""
    categories: list[int] | list[str] | None = None
    """A category's code is its position here."""


class Label(Record):
    """The columns of the label, weights and queries with which a model was trained."""

    column: str
    upper: str | None = None
    weight: str | None = None
    group: str | None = None
    positive: Positive | None = None


class Schema(Record):
    """A model's features, label and classes, and how its training files wrote them."""

    version: int = SCHEMA_VERSION
    features: list[Feature]
    width: int | None = None
    """The number of features, where they are too many to list. All are then unnamed numbers."""
    named: bool = True
    """False where columns have no names, so that the model has none either."""
    columns: list[str] | None = None
    """All columns of the training files, by which a file with no header is understood."""
    label: Label | None = None
    classes: list[bool] | list[int] | list[float] | list[str] | None = None
    """The labels as written. The model knows each by its position here."""
    missing: list[Any] = Field(default_factory=list)
    """`data.missing` of the training job."""
    threshold: float | None = None
    """The score from which a binary model predicts the positive class, if `train.threshold` set one."""

    @classmethod
    def numbered(cls, width: int) -> Self:
        """The schema of so many unnamed numbers, as a sparse format has them."""
        if width > limits.COLUMNS:
            return cls(features=[], width=width, named=False)
        return cls(features=[Feature(name=f"f{n}", column=str(n)) for n in range(width)], named=False)

    @property
    def num_features(self) -> int:
        return self.width or len(self.features)

    def positive_class(self, objective: str) -> str | None:
        """What a binary model's probability is of, in the words of its training rows."""
        if not objective.startswith("binary:"):
            return None
        if rule := self.label and self.label.positive:
            return ", ".join(map(str, rule.values)) if rule.values else f"above {rule.above:.15g}"
        return str(self.classes[1]) if self.classes else None
