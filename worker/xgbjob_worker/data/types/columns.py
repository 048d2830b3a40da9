"""One column as a rank reads it: its kind is settled by its first values, and holds for all the rest."""

import threading
from collections.abc import Collection

import numpy as np
from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_worker.data import limits
from xgbjob_worker.data.errors import invalid, shown, too_large
from xgbjob_worker.data.schema import Feature
from xgbjob_worker.data.types.cardinality import Sample, Sampler
from xgbjob_worker.data.types.category_index import Codebook
from xgbjob_worker.data.values import literals, missing
from xgbjob_worker.data.values.cells import Array, Cells, NumericCells, TextCells
from xgbjob_worker.data.values.literals import PLURALS, Kind
from xgbjob_worker.data.values.missing import Clue, Missing


class Finding(Record):
    """What one rank has seen of a column."""

    kind: Kind | None = None
    location: str = ""
    """The file that settled the kind."""
    words: list[str] = Field(default_factory=list)
    trained: int = 0
    """The first so many of the words were seen in `data.train`."""
    typed: bool = False
    """Some words of `data.train` spell values that were not stored as text."""
    parsed: bool = False
    """Parquet's strings were read as numbers."""
    clues: list[Clue] = Field(default_factory=list)
    """Of `data.train`."""
    late: bool = False
    """Rows were taken for empty before the kind was settled."""
    sample: Sample | None = None
    crowded: bool = False
    """It has more words than the limit, so none are listed."""
    left_out: bool = False
    """The parties of a federated job have agreed so."""
    unseen: int = 0


class Column:
    """Turns cells into numbers. Categories get codes of this rank's own, in the order it meets them.

    Once the kind is settled, several threads may read at once.
    """

    _of_a_model = False

    def __init__(
        self,
        name: str,
        gaps: Missing,
        *,
        categorical: bool = False,
        numeric: bool = False,
        values: Collection[str] = (),
        sampled: bool = False,
    ) -> None:
        """`values` are spellings of a gap that get codes. A `sampled` column may turn out nearly unique."""
        self.name = name
        self.kind: Kind | None = "category" if categorical else None
        self.codes: dict[str, int] = {}
        self._gaps = gaps
        self._numeric = numeric
        self._values = values
        self._sampler = Sampler() if sampled else None
        self._clues: set[Clue] = {"named"} if categorical else set()
        self._lock = threading.Lock()
        self._location = ""
        self._trained = self._unseen = 0
        self._typed = self._parsed = self._late = self._crowded = False

    def settle(self, kind: Kind | None, location: str) -> None:
        if self.kind is None:
            self.kind, self._location = kind, location

    def blanked(self, cells: Cells) -> Cells:
        return self._gaps.blanked(cells, self._values if self.kind in (None, "category") else ())

    def read(self, cells: Cells, location: str, dataset: str) -> Array:
        if self.kind in (None, "category") and dataset == "train":
            self._clues.update(self._gaps.gaps_in(cells))
        cells = self.blanked(cells)
        if self.kind is None:
            self.settle(self._judge(cells), location)
        if self.kind is None:
            self._late = True
            return np.full(len(cells.present), np.nan)
        if self.kind == "category":
            self._typed |= (
                dataset == "train" and isinstance(cells, NumericCells) and bool(cells.present.any())
            )
            return self._coded(cells.as_words(), dataset)
        if isinstance(cells, TextCells):
            return self._from_words(cells, dataset)
        self._check_kind(cells, dataset)
        return cells.values

    def finding(self, decimal: str) -> Finding:
        words = [] if self._crowded else list(self.codes)
        trained = sorted(words[: self._trained])
        textual = self.kind == "category"
        return Finding(
            kind=self.kind,
            location=self._location,
            words=trained + sorted(words[self._trained :]),
            trained=len(trained),
            typed=self._typed,
            parsed=self._parsed,
            clues=sorted(self._clues | missing.text_in(trained, decimal))
            if self.kind is None or textual
            else [],
            late=self._late,
            sample=self._sampler.sample() if self._sampler and textual else None,
            crowded=self._crowded,
            unseen=self._unseen,
        )

    def _judge(self, cells: Cells) -> Kind | None:
        if isinstance(cells, NumericCells):
            return cells.kind if cells.present.any() else None
        kind = literals.judge(cells.words, cells.decimal)
        return "number" if kind == "category" and self._numeric else kind

    def _fits(self, kind: Kind | None, dataset: str) -> bool:
        """Held-out rows may have booleans where training had 0 and 1."""
        return kind == self.kind or ((kind, self.kind) == ("boolean", "number") and dataset != "train")

    def _check_kind(self, cells: NumericCells, dataset: str) -> None:
        assert self.kind
        if self._fits(cells.kind, dataset) or not len(values := cells.values[cells.present]):
            return
        if (cells.kind, self.kind) != ("number", "boolean") or not np.isin(values, (0, 1)).all():
            raise invalid(f"column {shown(self.name)} holds {PLURALS[cells.kind]}{self._unlike(self.kind)}")

    def _unlike(self, kind: Kind) -> str:
        advice = "list it in data.categorical or data.drop"
        return f" here, and {PLURALS[kind]} earlier in {self._location}: {advice}"

    def _from_words(self, cells: TextCells, dataset: str) -> Array:
        assert self.kind
        kind = self.kind
        self._parsed |= kind == "number" and not (cells.written or self._numeric)
        if kind == "number" and dataset != "train":
            found = literals.judge(cells.words, cells.decimal)
            kind = found if found and self._fits(found, dataset) else kind
        parse = literals.parser(kind, cells.decimal)

        def number(word: str) -> float:
            if (value := parse(word)) is not None:
                return value
            if word in literals.MISSING:
                return np.nan
            raise invalid(
                f"column {shown(self.name)} holds {PLURALS[kind]}, and {shown(word)} is not one: "
                + literals.advice(word, self.name, cells.decimal, trained=self._of_a_model)
            )

        return cells.translate(number, np.nan, np.float64)

    def _coded(self, cells: TextCells, dataset: str) -> Array:
        def code(word: str) -> int:
            with self._lock:
                known = codes.setdefault(word, len(codes))
                self._trained = len(codes) if dataset == "train" else self._trained
            return known

        codes = self.codes
        if self._sampler and dataset == "train":
            self._sampler.add(cells)
        if self._crowded:
            return np.full(len(cells.codes), np.nan, np.float32)
        coded = cells.coded(codes, code)
        if len(codes) > limits.CATEGORIES + len(self._values):
            if not self._sampler:
                raise too_many_categories(self.name)
            self._crowded = True
        return coded


class KnownColumn(Column):
    """A column of a trained model. Its codes are the model's, and a category that is new to it is missing."""

    _of_a_model = True

    def __init__(self, name: str, gaps: Missing, feature: Feature) -> None:
        super().__init__(name, gaps)
        temporal: dict[str, Kind] = {"date": "date", "time": "time"}
        self.kind = temporal.get(feature.type, "number") if feature.categories is None else "category"
        self._boolean = feature.type == "boolean"
        self._known = Codebook(feature.categories or ())

    def read(self, cells: Cells, location: str, dataset: str) -> Array:
        if self.kind != "category":
            return super().read(cells, location, dataset)
        words = self._known.spelled_alike(cells) if isinstance(cells, TextCells) else cells
        words = self._gaps.blanked(words, self._known.gap_words(cells)).as_words()
        codes = words.coded(self._known.codes, lambda word: self._known.code(word, words.decimal))
        unseen = codes == Codebook.UNSEEN
        with self._lock:
            self._unseen += int(unseen.sum())
        return np.where(unseen, np.float32(np.nan), codes)

    def _fits(self, kind: Kind | None, dataset: str) -> bool:
        """A model of numbers takes booleans and dates too. A number for a date could be in any unit."""
        return kind == self.kind or (self.kind == "number" and kind != "category")

    def _unlike(self, kind: Kind) -> str:
        return f", but the model was trained on {PLURALS[kind]}: write it as it was in training"

    def _from_words(self, cells: TextCells, dataset: str) -> Array:
        if self._boolean:
            answers = (word and literals.as_answer(word) for word in cells.words)
            pairs = zip(cells.words, answers, strict=True)
            cells = cells.respelled([word if answer is None else f"{answer:.0f}" for word, answer in pairs])
        return super()._from_words(cells, "test")


def too_many_categories(name: str) -> Exception:
    return too_large(
        f"column {shown(name)} has more than the limit of {limits.CATEGORIES:,} categories: "
        "add it to data.drop if it is an id, or to data.numeric if it holds numbers"
    )
