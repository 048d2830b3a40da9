"""What a rank tells the others of the columns that it has read, and whether they must be read again."""

from collections.abc import Sequence

from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_worker.data.read import ConditionProfile
from xgbjob_worker.data.types import categories
from xgbjob_worker.data.types.columns import ColumnProfile
from xgbjob_worker.data.types.conversion import Converter, KnownTypes
from xgbjob_worker.data.types.kept import KeptType
from xgbjob_worker.data.types.labels import LabelProfile
from xgbjob_worker.data.values import missing


class TableProfile(Record):
    """What one rank has seen of all the columns."""

    features: list[ColumnProfile] = Field(default_factory=list)
    label: LabelProfile | None = None
    width: int = 0
    """The number of columns of a sparse matrix."""
    kept: list[list[KeptType]] = Field(default_factory=list)
    filters: list[ConditionProfile] = Field(default_factory=list)


def profile_of(converter: Converter, decimal: str) -> TableProfile:
    """The profile of all blocks that have gone through `converter`."""
    return TableProfile(
        features=[column.profile(decimal) for column in converter.features],
        label=converter.label.profile() if converter.label else None,
        width=converter.width,
        kept=[sorted(types, key=str) for types in converter.kept_types],
        filters=[condition.profile() for condition in converter.filters],
    )


def corrected_types(
    converter: Converter, known: KnownTypes, tables: Sequence[TableProfile]
) -> KnownTypes | None:
    """The types to read the files again with, or None if they would give the same rows and values.

    `converter` began with the `known` types, and `tables` are all ranks' profiles.
    """
    kinds = dict(known.kinds)
    rules = {
        index: condition.review([table.filters[index] for table in tables])
        for index, condition in enumerate(converter.filters)
    }
    stands = all(rules[index] == condition.rules for index, condition in enumerate(converter.filters))
    label = known.label
    if converter.label:
        label = converter.label.review([table.label for table in tables if table.label])
        stands &= label == converter.label.rules
    for index, column in enumerate(converter.features):
        profiles = [table.features[index] for table in tables]
        typed_late = any(profile.typed_late for profile in profiles)
        if typed_late and missing.values_among({*categories.evidence_of(profiles), "NA"}):
            kinds[column.name], stands = "category", False  # Its empty rows may have been `NA`.
    return None if stands else KnownTypes(kinds=kinds, label=label, filters=rules)
