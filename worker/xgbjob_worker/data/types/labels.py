"""Reads the label column on one rank."""

import threading
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.spec.data import Filter
from xgbjob_worker.data import limits
from xgbjob_worker.data.errors import invalid, shown, too_large
from xgbjob_worker.data.read import ConditionProfile, FilterCondition, TextRules
from xgbjob_worker.data.types import categories
from xgbjob_worker.data.types.columns import Column, ColumnProfile
from xgbjob_worker.data.types.plan import ColumnPlan
from xgbjob_worker.data.values import literals, missing
from xgbjob_worker.data.values.cells import EXACT_IN_A_FLOAT, Array, Cells, NumericCells, TextCells
from xgbjob_worker.data.values.literals import ValueKind
from xgbjob_worker.data.values.missing import MissingValues

FLOAT32_MAX = float(np.finfo(np.float32).max)


class LabelProfile(Record):
    """What one rank has seen of the label."""

    column: ColumnProfile
    values: list[float]
    """The distinct numbers, for a classifier. Past the limit, only the lowest of them and the highest."""
    counts: dict[str, dict[str, int]] | None = Field(default_factory=dict)
    """The rows of each label that is a class or that `positive` lists, by data set. None past the limit."""
    positive: ConditionProfile | None = None


class _ClassColumn(Column):
    """A classifier's label. Numbers that a float cannot tell apart are read as categories."""

    def _infer_kind(self, cells: Cells) -> ValueKind | None:
        kind = super()._infer_kind(cells)
        if isinstance(cells, NumericCells):
            return "category" if kind == "number" and _any_large(cells.values) else kind
        numbers = [literals.as_number(string or "", cells.decimal) or 0 for string in cells.strings]
        only_missing = kind is None and any(cells.strings)
        return "category" if only_missing or (kind == "number" and _any_large(np.array(numbers))) else kind


class LabelColumn:
    """Turns the label's cells into numbers, applies `data.positive`, and counts the classes."""

    def __init__(self, plan: ColumnPlan, missing_values: MissingValues, rules: TextRules) -> None:
        name, positive = plan.roles.by_role["label"], plan.positive
        known = (plan.schema.classes if plan.schema and not positive else None) or []
        named = name in plan.roles.categorical
        textual = named or any(isinstance(c, str) or abs(c) >= EXACT_IN_A_FLOAT for c in known)
        numeric = name in plan.roles.numeric or bool(positive and positive.above is not None)
        values = {*rules.values, *(literals.MISSING.intersection(known) - {""})}
        values |= {"None"} if plan.classifies else set()
        self.rules = rules.replace(values=sorted(values))
        self.column = (_ClassColumn if plan.classifies and not numeric else Column)(
            name, missing_values, categorical=textual and not numeric, numeric=numeric, values=values
        )
        self.positive = None
        if positive and positive.values:
            rule = Filter(column=name, op="in", value=positive.values)
            rules = self.rules.replace(values=sorted(values | ({"NA"} if named else set())))
            self.positive = FilterCondition(
                name, rule, missing_values, plan.options.decimal, rules, "data.positive"
            )
            self.rules = self.positive.rules
        self._plan = plan
        self._values: Array = np.empty(0)
        self._counts: dict[str, Counter[str]] | None = defaultdict(Counter)
        self._lock = threading.Lock()

    @property
    def types_known(self) -> bool:
        """Whether blocks may now come in any order."""
        return self.column.kind is not None or self.positive is not None

    def read(self, cells: Cells, location: str, dataset: str) -> Array:
        """The labels of one block, with NaN for a row that has none."""
        if self.positive:
            self.positive.note(cells, evidence=False)
            present = self.positive.masked(cells).present
            return self._noted(np.where(present, self.positive.passing(cells), np.nan))
        if self._plan.classifies and isinstance(cells, NumericCells) and cells.values.dtype == np.float32:
            cells = self.column.masked(cells).as_strings()  # So that a class is 0.1, as in a text file.
        labels, positive = self.column.read(cells, location, dataset), self._plan.positive
        if positive and positive.above is not None:
            return self._noted(np.where(np.isnan(labels), np.nan, labels > positive.above))
        labels = labels.astype(np.float64)
        if self.column.kind == "category":
            if not self._plan.classifies:
                raise invalid(
                    f"the label {shown(self.column.name)} is text, but {self._plan.objective} needs numbers: "
                    "set train.params.objective to binary:logistic or multi:softprob, or set data.positive"
                )
            return labels
        if (np.abs(labels) > FLOAT32_MAX).any():
            raise invalid(
                f"the label {shown(self.column.name)} is infinite in some rows: add inf to data.missing"
            )
        if self._plan.classifies and _any_large(labels):
            raise invalid(f"the label {shown(self.column.name)} holds long ids: list it in data.categorical")
        return self._noted(labels) if self._plan.classifies else labels

    @property
    def counts_rows(self) -> bool:
        """Whether the rows of each label need to be counted."""
        multi = self._plan.objective.startswith("multi:") and not self._plan.positive
        return self._counts is not None and bool(multi or self.positive or self.column.kind == "category")

    def count(self, cells: TextCells, dataset: str) -> None:
        """Counts the rows of each label.

        It takes this rank's own rows, so that each row of the job counts once.
        """
        found = Counter[str]()
        for code in np.flatnonzero(cells.counts).tolist():
            string = str(cells.strings[code])
            found[literals.canonical(string, cells.decimal) or string] += int(cells.counts[code])
        with self._lock:
            if self._counts is not None:
                self._counts[dataset].update(found)
                self._counts = self._counts if len(self._counts[dataset]) <= limits.CLASSES else None

    def profile(self) -> LabelProfile:
        counts = None
        if self._counts is not None:
            counts = {dataset: dict(sorted(rows.items())) for dataset, rows in self._counts.items()}
        return LabelProfile(
            column=self.column.profile(self._plan.options.decimal),
            values=self._values.tolist(),
            counts=counts,
            positive=self.positive.profile() if self.positive else None,
        )

    def review(self, profiles: Sequence[LabelProfile]) -> TextRules:
        """How the label should have been read, given all ranks' profiles.

        `NA` is never a binary label's third class.
        """
        if self.positive:
            return self.positive.review([profile.positive for profile in profiles if profile.positive])
        columns = [profile.column for profile in profiles]
        classes = {string for column in columns for string in column.strings}
        if self._plan.schema or (self._plan.objective.startswith("binary:") and len(classes) > 1):
            return self.rules
        values = missing.values_among(categories.evidence_of(columns))
        return self.rules.replace(values=sorted({*self.rules.values, *values}))

    def _noted(self, labels: Array) -> Array:
        """Records the distinct labels, and gives them back."""
        new = ~np.isnan(labels)
        for known in self._values[:2]:  # With two classes, that leaves nothing to sort.
            new &= labels != known
        distinct = np.unique(labels[new])
        with self._lock:
            values = np.union1d(self._values, distinct)
            self._values = np.delete(values, np.s_[limits.CLASSES : -1])
        if len(self._values) > limits.CLASSES and self._plan.objective.startswith("multi:"):
            raise too_many_classes(self.column.name)
        return labels


def signed_times(lower: Array | None, upper: Array) -> Array | None:
    """Turns a label's bounds into the labels of `survival:cox`.

    XGBoost takes a time above 0 for an event, and any other for a censored row.
    """
    if lower is None:
        return None
    times, censored = lower.astype(np.float32), np.isinf(upper)
    if (times < 0).any():
        raise invalid(
            "with data.labelUpper, the label is a time and cannot be negative: remove one of the two"
        )
    if (~censored & (upper != times)).any():
        raise invalid(
            "survival:cox needs data.labelUpper to be the label, for an event, or else inf or empty. "
            "For events that lie within an interval, use survival:aft"
        )
    return np.where(censored, -times, np.maximum(times, np.finfo(np.float32).tiny))


def too_many_classes(name: str) -> Exception:
    return too_large(
        f"the label {shown(name)} has more than the limit of {limits.CLASSES:,} classes: "
        "check data.label and train.params.objective"
    )


def _any_large(numbers: Array) -> bool:
    """Whether some number is too large for a float to tell it from the next integer."""
    return bool(((np.abs(numbers) >= EXACT_IN_A_FLOAT) & np.isfinite(numbers)).any())
