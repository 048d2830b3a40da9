"""Turns one column's cells into numbers. Its first values set its kind, which holds for all the rest."""

import threading
from collections.abc import Collection

import numpy as np
from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_worker.data import limits
from xgbjob_worker.data.errors import invalid, shown, too_large
from xgbjob_worker.data.schema import Feature
from xgbjob_worker.data.types.cardinality import ValueSample, ValueSampler
from xgbjob_worker.data.types.category_index import CategoryIndex
from xgbjob_worker.data.values import literals, missing
from xgbjob_worker.data.values.cells import Array, Cells, NumericCells, TextCells
from xgbjob_worker.data.values.literals import PLURALS, ValueKind
from xgbjob_worker.data.values.missing import Evidence, MissingValues


class ColumnProfile(Record):
    """What one rank has seen of a column."""

    kind: ValueKind | None = None
    location: str = ""
    """The file that set the kind."""
    strings: list[str] = Field(default_factory=list)
    """The categories, as they are spelled."""
    trained: int = 0
    """How many of `strings`, from the first on, were seen in `data.train`."""
    typed: bool = False
    """Whether some strings of `data.train` spell values that were not stored as text."""
    parsed: bool = False
    """Whether Parquet's strings were read as numbers."""
    evidence: list[Evidence] = Field(default_factory=list)
    """What `data.train` shows of the meaning of `NA` and `None`."""
    typed_late: bool = False
    """Whether rows were taken for empty before the kind was known."""
    sample: ValueSample | None = None
    over_limit: bool = False
    """Whether it has more categories than the limit, so that none are listed."""
    left_out: bool = False
    """Whether the parties of a federated job have agreed to leave it out."""
    unseen: int = 0
    """The rows with a category that the model has not seen."""


class Column:
    """Turns cells into numbers.

    Categories get codes of this rank's own, in the order it meets them. Once the kind is known, several
    threads may read at once.
    """

    _of_a_model = False

    def __init__(
        self,
        name: str,
        missing_values: MissingValues,
        *,
        categorical: bool = False,
        numeric: bool = False,
        values: Collection[str] = (),
        sampled: bool = False,
    ) -> None:
        """`values` are spellings of a missing value that get codes.

        A `sampled` column may turn out nearly unique.
        """
        self.name = name
        self.kind: ValueKind | None = "category" if categorical else None
        self.codes: dict[str, int] = {}
        self._missing_values = missing_values
        self._numeric = numeric
        self._values = values
        self._sampler = ValueSampler() if sampled else None
        self._evidence: set[Evidence] = {"named"} if categorical else set()
        self._lock = threading.Lock()
        self._location = ""
        self._trained = self._unseen = 0
        self._typed = self._parsed = self._typed_late = self._over_limit = False

    def set_kind(self, kind: ValueKind | None, location: str) -> None:
        """Sets the kind, unless it is known already. `location` is the file that shows it."""
        if self.kind is None:
            self.kind, self._location = kind, location

    def masked(self, cells: Cells) -> Cells:
        """The cells, with the missing ones as null."""
        return self._missing_values.masked(cells, self._values if self.kind in (None, "category") else ())

    def read(self, cells: Cells, location: str, dataset: str) -> Array:
        """The cells of one block as numbers, with NaN where missing. The first values set the kind."""
        if self.kind in (None, "category") and dataset == "train":
            self._evidence.update(self._missing_values.evidence_in(cells))
        cells = self.masked(cells)
        if self.kind is None:
            self.set_kind(self._infer_kind(cells), location)
        if self.kind is None:
            self._typed_late = True
            return np.full(len(cells.present), np.nan)
        if self.kind == "category":
            self._typed |= (
                dataset == "train" and isinstance(cells, NumericCells) and bool(cells.present.any())
            )
            return self._coded(cells.as_strings(), dataset)
        if isinstance(cells, TextCells):
            return self._from_strings(cells, dataset)
        self._check_kind(cells, dataset)
        return cells.values

    def profile(self, decimal: str) -> ColumnProfile:
        """What this rank has seen of the column so far."""
        strings = [] if self._over_limit else list(self.codes)
        trained = sorted(strings[: self._trained])
        textual = self.kind == "category"
        return ColumnProfile(
            kind=self.kind,
            location=self._location,
            strings=trained + sorted(strings[self._trained :]),
            trained=len(trained),
            typed=self._typed,
            parsed=self._parsed,
            evidence=sorted(self._evidence | missing.text_in(trained, decimal))
            if self.kind is None or textual
            else [],
            typed_late=self._typed_late,
            sample=self._sampler.sample() if self._sampler and textual else None,
            over_limit=self._over_limit,
            unseen=self._unseen,
        )

    def _infer_kind(self, cells: Cells) -> ValueKind | None:
        if isinstance(cells, NumericCells):
            return cells.kind if cells.present.any() else None
        kind = literals.infer_kind(cells.strings, cells.decimal)
        return "number" if kind == "category" and self._numeric else kind

    def _fits(self, kind: ValueKind | None, dataset: str) -> bool:
        """Whether cells of this kind may be in the column.

        Held-out rows may have booleans where training had 0 and 1.
        """
        return kind == self.kind or ((kind, self.kind) == ("boolean", "number") and dataset != "train")

    def _check_kind(self, cells: NumericCells, dataset: str) -> None:
        """Refuses typed cells of another kind than the column's."""
        assert self.kind
        if self._fits(cells.kind, dataset) or not len(values := cells.values[cells.present]):
            return
        if (cells.kind, self.kind) != ("number", "boolean") or not np.isin(values, (0, 1)).all():
            raise invalid(f"column {shown(self.name)} holds {PLURALS[cells.kind]}{self._unlike(self.kind)}")

    def _unlike(self, kind: ValueKind) -> str:
        """The end of the message for cells of another kind."""
        advice = "list it in data.categorical or data.drop"
        return f" here, and {PLURALS[kind]} earlier in {self._location}: {advice}"

    def _from_strings(self, cells: TextCells, dataset: str) -> Array:
        """Parses text as the column's kind, and refuses a string that is not of it."""
        assert self.kind
        kind = self.kind
        self._parsed |= kind == "number" and not (cells.from_text or self._numeric)
        if kind == "number" and dataset != "train":
            found = literals.infer_kind(cells.strings, cells.decimal)
            kind = found if found and self._fits(found, dataset) else kind
        parse = literals.parser(kind, cells.decimal)

        def number(string: str) -> float:
            if (value := parse(string)) is not None:
                return value
            if string in literals.MISSING:
                return np.nan
            raise invalid(
                f"column {shown(self.name)} holds {PLURALS[kind]}, and {shown(string)} is not one: "
                + literals.advice(string, self.name, cells.decimal, trained=self._of_a_model)
            )

        return cells.translate(number, np.nan, np.float64)

    def _coded(self, cells: TextCells, dataset: str) -> Array:
        """Each row's category code. New categories get the next codes."""

        def code(string: str) -> int:
            with self._lock:
                known = codes.setdefault(string, len(codes))
                self._trained = len(codes) if dataset == "train" else self._trained
            return known

        codes = self.codes
        if self._sampler and dataset == "train":
            self._sampler.add(cells)
        if self._over_limit:
            return np.full(len(cells.codes), np.nan, np.float32)
        coded = cells.coded(codes, code)
        if len(codes) > limits.CATEGORIES + len(self._values):
            if not self._sampler:
                raise too_many_categories(self.name)
            self._over_limit = True
        return coded


class ModelColumn(Column):
    """A column of a trained model. Its codes are the model's, and a category that is new to it is missing."""

    _of_a_model = True

    def __init__(self, name: str, missing_values: MissingValues, feature: Feature) -> None:
        super().__init__(name, missing_values)
        temporal: dict[str, ValueKind] = {"date": "date", "time": "time"}
        self.kind = temporal.get(feature.type, "number") if feature.categories is None else "category"
        self._boolean = feature.type == "boolean"
        self._known = CategoryIndex(feature.categories or ())

    def read(self, cells: Cells, location: str, dataset: str) -> Array:
        if self.kind != "category":
            return super().read(cells, location, dataset)
        strings = self._known.spelled_alike(cells) if isinstance(cells, TextCells) else cells
        strings = self._missing_values.masked(strings, self._known.missing_strings(cells)).as_strings()
        codes = strings.coded(self._known.codes, lambda string: self._known.code(string, strings.decimal))
        unseen = codes == CategoryIndex.UNSEEN
        with self._lock:
            self._unseen += int(unseen.sum())
        return np.where(unseen, np.float32(np.nan), codes)

    def in_floats(self, values: Array) -> Array:
        """As `read`, for a column of numbers that a float64 holds exactly."""
        return self._missing_values.in_floats(values)

    def _fits(self, kind: ValueKind | None, dataset: str) -> bool:
        """Whether cells of this kind may be in the column.

        A model of numbers takes booleans and dates too. A number for a date could be in any unit.
        """
        return kind == self.kind or (self.kind == "number" and kind != "category")

    def _unlike(self, kind: ValueKind) -> str:
        return f", but the model was trained on {PLURALS[kind]}: write it as it was in training"

    def _from_strings(self, cells: TextCells, dataset: str) -> Array:
        if self._boolean:
            answers = (string and literals.as_answer(string) for string in cells.strings)
            pairs = zip(cells.strings, answers, strict=True)
            cells = cells.respelled(
                [string if answer is None else f"{answer:.0f}" for string, answer in pairs]
            )
        return super()._from_strings(cells, "test")


def too_many_categories(name: str) -> Exception:
    return too_large(
        f"column {shown(name)} has more than the limit of {limits.CATEGORIES:,} categories: "
        "add it to data.drop if it is an id, or to data.numeric if it holds numbers"
    )
