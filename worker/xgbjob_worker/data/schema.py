"""What a model expects of its input: `schema.json`."""

from typing import Any, Self

from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.spec.data import Offset, Positive
from xgbjob_worker.data import limits

SCHEMA_VERSION = 2
"""The newest that this release reads. Only a schema with an offset has it: earlier releases must refuse that
one, since they would predict without the offset."""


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

    version: int = 1
    features: list[Feature]
    width: int | None = None
    """The number of features, where they are too many to list. All are then unnamed numbers."""
    named: bool = True
    """False where columns have no names, so that the model has none either."""
    columns: list[str] | None = None
    """All columns of the training files, by which a file with no header is understood."""
    label: Label | None = None
    offset: Offset | None = None
    """What is added to each row's margin, with its column's name in the files."""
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

    def with_offset(self, offset: Offset | None) -> Self:
        return self.replace(offset=offset, version=SCHEMA_VERSION) if offset else self

    @property
    def num_features(self) -> int:
        return self.width or len(self.features)

    @property
    def num_inputs(self) -> int:
        """How many columns a prediction reads: the features, and an offset that is none of them."""
        apart = self.offset and all(feature.column != self.offset.column for feature in self.features)
        return self.num_features + bool(apart)

    def positive_class(self, objective: str) -> str | None:
        """What a binary model's probability is of, in the words of its training rows."""
        if not objective.startswith("binary:"):
            return None
        if rule := self.label and self.label.positive:
            return ", ".join(map(str, rule.values)) if rule.values else f"above {rule.above:.15g}"
        return str(self.classes[1]) if self.classes else None


def reads_alike(one: Schema, other: Schema) -> bool:
    """Whether the same cells give two models the same features and offsets."""
    fields = ("features", "width", "named", "offset", "missing", *([] if one.named else ["columns"]))
    return all(getattr(one, name) == getattr(other, name) for name in fields)
