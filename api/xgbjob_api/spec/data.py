"""`spec.data`: where the rows are, how they are written, and what each column is for."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field

from xgbjob_api import duration
from xgbjob_api.base import Rule, Section, at_most_one
from xgbjob_api.locations import Location
from xgbjob_api.window import Window, parse_time, spelled

Column = int | str
"""A column's name or 0-based position."""


class Positive(Section):
    """Makes the label binary."""

    above: float | None = None
    """Labels greater than this number are positive."""
    values: list[Any] | None = Field(None, min_length=1)
    """These labels are positive."""

    rules = (
        Rule(
            "set exactly one of above and values",
            "has(self.above) != has(self.values)",
            lambda positive: (positive.above is None) != (positive.values is None),
        ),
    )


def _checked_length(last: str) -> str:
    if not duration.seconds(last):
        raise ValueError("write a duration above zero, such as 12h or 30d")
    return last


def _checked_time(time: str) -> str:
    parse_time(time)
    return time


class Filter(Section):
    """A condition that a row must meet: a comparison, or a window of time."""

    column: Column
    """The column or Hive partition key to compare."""
    op: Literal["==", "!=", "<", "<=", ">", ">=", "in", "not in"] | None = None
    """The comparison."""
    value: Any = None
    """What to compare with: a list for `in` and `not in`."""
    last: Annotated[str, AfterValidator(_checked_length)] | None = Field(
        None, json_schema_extra={"pattern": "^0*[1-9][0-9]*[smhdw]$"}
    )
    """In place of `op` and `value`, keeps the dates or timestamps of this long before `asOf`, such as `12h`
    or `30d`. Days and weeks are whole days, which end at the last midnight UTC."""
    as_of: Annotated[str, AfterValidator(_checked_time)] | None = None
    """The date, or the time with its zone, that `last` counts back from. Default: the job's annotation
    `xgbjob.dev/scheduled-at`, or else its creation time."""

    rules = (
        Rule(
            "set either op and value, or last",
            "has(self.op) == has(self.value) && has(self.op) != has(self.last)",
            lambda rule: (rule.op is None) == (rule.value is None) != (rule.last is None),
        ),
        Rule(
            "asOf is the time that last counts back from: set last, or remove asOf",
            "!has(self.asOf) || has(self.last)",
            lambda rule: rule.as_of is None or rule.last is not None,
        ),
    )

    @property
    def window(self) -> Window:
        """The times that a filter with `last` keeps, once it is `pinned`."""
        assert self.last
        assert self.as_of
        return Window.of(self.column, self.last, parse_time(self.as_of))

    def pinned(self, time: datetime) -> Self:
        """The filter with `asOf`, if it lacks one: the window's end, so equal windows are spelt alike."""
        if self.last is None or self.as_of:
            return self
        return self.replace(as_of=spelled(Window.of(self.column, self.last, time).end))


class Offset(Section):
    """A known part of each row's margin, such as the logarithm of its exposure."""

    column: Column
    """The column that holds it."""
    log: bool = False
    """Takes the column's natural logarithm."""


def _gap_length(gap: int | str) -> int:
    if isinstance(gap, str):
        return duration.seconds(gap)
    if not 0 <= gap < 2**63:
        raise ValueError("write a gap of 0 or more, which 64 bits hold")
    return gap


def _checked_gap(gap: int | str) -> int | str:
    _gap_length(gap)
    return gap


class Split(Section):
    """Shares of `train` to hold out. The split never depends on the number of workers."""

    validation: float = Field(0, ge=0, lt=1)
    """The share held out for validation."""
    test: float = Field(0, ge=0, lt=1)
    """The share held out for the final test."""
    folds: int | None = Field(None, ge=2, le=20)
    """Cross-validates on this many folds of the rows that are not for the test, and then trains on all."""
    seed: int = Field(0, ge=0)
    """Chooses the rows of a random split."""
    stratify: bool | None = None
    """Gives every fold and every share the same mix of classes."""
    by: Column | None = None
    """Keeps rows with the same value of this column together."""
    time: Column | None = None
    """Holds out the latest rows by this column. Each fold learns from the rows before its own."""
    gap: Annotated[int | str, AfterValidator(_checked_gap)] | None = None
    """With `time`, how long before held-out rows training ends: a duration such as `7d` or `12h` for a column
    of dates, and otherwise a number in the column's own unit."""

    rules = (
        Rule(
            "validation and test must add up to more than 0 and less than 1",
            "(has(self.folds) || self.validation + self.test > 0.0) && self.validation + self.test < 1.0",
            lambda split: (
                bool(split.folds or split.validation + split.test) and split.validation + split.test < 1
            ),
        ),
        Rule(
            "the folds are the validation rows: set either folds or validation, not both",
            "!has(self.folds) || self.validation == 0.0",
            lambda split: not (split.folds and split.validation),
        ),
        Rule(
            "stratify picks single rows at random: remove it, or by and time",
            "!(has(self.stratify) && self.stratify && (has(self.by) || has(self.time)))",
            lambda split: not split.stratify or (split.by is None and split.time is None),
        ),
        Rule(
            "a gap lies in time: set time, or remove gap",
            "!has(self.gap) || has(self.time)",
            lambda split: split.gap is None or split.time is not None,
        ),
        at_most_one("by", "time", message="set either by or time, not both"),
    )

    @property
    def gap_length(self) -> int:
        """The gap in seconds if it is a duration, and otherwise in the time column's unit."""
        return _gap_length(self.gap or 0)


class Data(Section):
    """The rows to work on."""

    train: Location | None = None
    """Training rows: a file, a folder or a glob; `{a,b}` names several."""
    validation: Location | None = None
    """Rows that are scored after every round, and that early stopping watches."""
    test: Location | None = None
    """Rows that are scored once, by the saved model. `evaluate` and `predict` read these."""
    format: Literal["csv", "parquet", "libsvm", "recordio"] | None = None
    """How the files are written. Default: from the file name."""
    columns: list[str] | None = Field(None, min_length=1)
    """Column names, for a file with no header."""
    header: bool | None = None
    """Whether a text file starts with a header. Default: true, unless `columns` is given."""
    label: Column | None = None
    """The column to predict: its name or 0-based position."""
    label_upper: Column | None = None
    """The label's upper bound, for survival objectives."""
    positive: Positive | None = None
    weight: Column | None = None
    """The column of row weights."""
    offset: Offset | None = None
    group: Column | None = None
    """The query column, for ranking."""
    features: list[Column] | None = Field(None, min_length=1)
    """The columns to learn from, in order. Default: every column that has no other role."""
    drop: list[Column] | None = None
    """Columns to leave out."""
    categorical: list[Column] | None = None
    """Columns to treat as categories, though they hold numbers or are nearly unique."""
    numeric: list[Column] | None = None
    """Columns to read as numbers, however many of their values are something else."""
    missing: list[Any] | None = None
    """Further spellings of a missing value, such as `?` or -999. They add to those of a model."""
    filter: list[Filter] | None = None
    """Conditions that a row must all meet. They also prune Hive partitions."""
    delimiter: str | None = Field(None, min_length=1, max_length=2)
    """The character between the fields of a text file. Default: the `,`, `;`, `|` or tab that it has."""
    decimal: Literal[".", ","] = "."
    """The decimal mark of a text file."""
    encoding: str = "utf-8"
    """The character encoding of a text file."""
    skip_rows: int = Field(0, ge=0)
    """Lines to skip at the top of each text file. A plain title above a header needs none."""
    split: Split | None = None
    external_memory: bool = False
    """Pages the training matrix through local disk, to train on more than fits in memory."""

    rules = (
        at_most_one("features", "drop", message="set either features or drop, not both"),
        Rule(
            "set either validation or split.validation, not both",
            "!(has(self.validation) && has(self.split) && self.split.validation > 0.0)",
            lambda data: not (data.validation and data.split and data.split.validation),
        ),
        Rule(
            "the folds are the validation rows: set either validation or split.folds, not both",
            "!(has(self.validation) && has(self.split) && has(self.split.folds))",
            lambda data: not (data.validation and data.folds),
        ),
        Rule(
            "set either test or split.test, not both",
            "!(has(self.test) && has(self.split) && self.split.test > 0.0)",
            lambda data: not (data.test and data.split and data.split.test),
        ),
    )

    def pinned(self, time: datetime) -> Self:
        """The same rows, with every window counted back from `time` unless it has its own."""
        return self.replace(filter=[rule.pinned(time) for rule in self.filter]) if self.filter else self

    @property
    def folds(self) -> int:
        """0 unless the job cross-validates."""
        return (self.split and self.split.folds) or 0

    @property
    def has_validation(self) -> bool:
        return bool(self.validation or self.folds or (self.split and self.split.validation))

    @property
    def has_test(self) -> bool:
        return bool(self.test or (self.split and self.split.test))
