"""The settings of the types stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xgbjob_api.spec.data import Column, Filter, Offset, Positive


@dataclass(frozen=True)
class ColumnOptions:
    """What the manifest says of the columns. Most fields are those of `spec.data` with the same name."""

    label: Column | None
    label_upper: Column | None
    weight: Column | None
    offset: Offset | None
    group: Column | None
    split_by: Column | None
    split_time: Column | None
    split_gap: int | str | None
    stratify: bool
    features: Sequence[Column]
    drop: Sequence[Column]
    categorical: Sequence[Column]
    numeric: Sequence[Column]
    columns: Sequence[str]
    positive: Positive | None
    filter: Sequence[Filter]
    missing: Sequence[Any]
    decimal: str
    trains: bool
    """Whether there is a `data.train`."""
