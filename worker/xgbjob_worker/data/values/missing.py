"""Which cells are missing: nulls, the usual spellings of a gap, and what `data.missing` lists.

`NA` and `None` are words as well, for North America or for no plan. Whether they are values in a column of
text follows from its other cells, which are the same in every format. Ranks swap `Clue`s to tell.
"""

import re
from collections.abc import Collection, Iterable
from typing import Any, Literal

import numpy as np

from xgbjob_worker.data.values import literals
from xgbjob_worker.data.values.cells import Array, Cells, NumericCells, TextCells

ALSO_WORDS = frozenset(("NA", "None"))

Clue = Literal["NA", "None", "empty", "spelled", "two letters", "code", "text", "named", "stored"]
"""A column holds `NA`, `None`, an empty cell, another spelling of a gap, a code like `EU`, one like `APAC`,
or any other text. The manifest has named it a category. Its file has nulls, and so needs no word for one."""

_CODE = re.compile(r"[A-Z]{2,5}")


class Missing:
    def __init__(self, given: Collection[Any]) -> None:
        self.given = frozenset(str(value).strip() for value in given)
        values = (literals.exact(word) for word in self.given)
        self._values = {value for value in values if value and value.kind != "boolean"}
        self._rounded = {(value.kind, value.rounded) for value in self._values}

    def blanked(self, cells: Cells, values: Collection[str] = ()) -> Cells:
        """With what is missing as null. `values` are usual spellings of a gap that stand for themselves."""
        if isinstance(cells, NumericCells):
            bounds = [value for value in self._values if value.kind == cells.kind]
            return cells.only(~cells.among(bounds)) if bounds else cells
        gaps = self.given.union(literals.MISSING.difference(values), self._other_spellings(cells))
        if gaps.isdisjoint(cells.words):
            return cells
        return cells.respelled([None if word in gaps else word for word in cells.words])

    def in_floats(self, values: Array) -> Array:
        """A sparse matrix's values, with NaN for those that are missing."""
        with np.errstate(over="ignore"):
            numbers = np.array([number for kind, number in self._rounded if kind == "number"], values.dtype)
        return np.where(np.isin(values, numbers), np.nan, values) if len(numbers) else values

    def gaps_in(self, cells: Cells) -> set[Clue]:
        """The ways in which these cells have gaps, other than those of `data.missing`."""
        if isinstance(cells, NumericCells):
            return {"empty"} if cells.array.null_count and len(cells.array) else set()
        clues: set[Clue] = {"empty"} if cells.counts[-1] else set()
        if usual := literals.MISSING.intersection(cells.words) - self.given:
            counts = cells.counts
            for word in {word for code, word in enumerate(cells.words) if word in usual and counts[code]}:
                clues.add(
                    "NA" if word == "NA" else "None" if word == "None" else "spelled" if word else "empty"
                )
        return clues if cells.written else clues | {"stored"}

    def _other_spellings(self, cells: TextCells) -> Iterable[str]:
        """Of the given values, such as `-999.0` for -999."""
        for kind in {kind for kind, _ in self._rounded}:
            parse = literals.parser(kind, cells.decimal)
            words = filter(literals.VALUE_START.match, filter(None, cells.words))
            near = (word for word in words if (kind, parse(word)) in self._rounded)
            yield from (word for word in near if literals.exact(word, cells.decimal) in self._values)


def text_in(words: Iterable[str | None], decimal: str) -> set[Clue]:
    """The sorts of text among these words. Numbers and dates are none."""
    clues: set[Clue] = set()
    for word in words:
        if word is None or word in literals.MISSING or literals.quantity(word, decimal) is not None:
            continue
        if word == "YES" or not _CODE.fullmatch(word):
            return {"text"}
        clues.add("two letters" if len(word) == 2 else "code")
    return clues


def values_among(clues: Collection[Clue]) -> set[str]:
    """Which of `NA` and `None` a column holds as values, and not as gaps."""
    held, found = set(ALSO_WORDS.intersection(clues)), set(clues)
    if found.isdisjoint(("two letters", "code", "text")):
        return set()
    if "named" in found or ("empty" in found and "spelled" not in found):
        return held
    return held & {"NA"} if "two letters" in found and "text" not in found else set()


def notes(name: str, clues: Collection[Clue], values: Collection[str]) -> list[str]:
    """Says how `NA` and `None` were taken, where the file's format would suggest the other way."""
    if "named" in clues:
        return []
    if values:
        words = " and ".join(map(repr, sorted(values)))
        return [
            f"column {name} has {words} among its categories: if that marks a gap, add it to data.missing"
        ]
    if "stored" in clues and (held := ALSO_WORDS.intersection(clues)) and {"code", "text"} & set(clues):
        words = " and ".join(map(repr, sorted(held)))
        return [f"column {name} has {words} for its gaps: if that is a category, list it in data.categorical"]
    return []
