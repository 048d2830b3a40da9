"""The settings of the read stage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xgbjob_api.spec.data import Column, Filter


@dataclass(frozen=True)
class ParseOptions:
    """How the files are written. Each field but the last is the one of `spec.data` with the same name."""

    format: str | None = None
    columns: list[str] | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip_rows: int = 0
    missing: Sequence[Any] = ()
    threads: int = 1
    """How many may decompress one file."""


@dataclass(frozen=True)
class ReadOptions:
    """Where the files are, how they are written, and what in them need not be read."""

    locations: Mapping[str, str]
    """The file, folder or glob of each data set that has one, in the order train, validation, test."""
    parse: ParseOptions
    filters: Sequence[Filter]
    """Hive partitions that fail one of these are not opened."""
    features: Sequence[Column]
    drop: Sequence[Column]
    """Vector columns that `features` or `drop` leave out are not read."""
    query_files: bool
    """Whether to look beside each file for one with the sizes of its queries."""
