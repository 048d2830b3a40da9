"""Decides which cells are missing: nulls, the usual spellings such as `N/A`, and what `data.missing` lists.

`NA` and `None` are ambiguous, since they can also mean North America, or no plan. Whether they are values in
a column of text follows from its other cells, which are the same in every format. Ranks exchange `Evidence`
to tell.
"""

import re
from collections.abc import Collection, Iterable
from typing import Any, Literal

import numpy as np

from xgbjob_worker.data.values import literals
from xgbjob_worker.data.values.cells import Array, Cells, NumericCells, TextCells

AMBIGUOUS = frozenset(("NA", "None"))
"""The usual spellings of a missing value that may also be categories."""

Evidence = Literal["NA", "None", "empty", "spelled", "two letters", "code", "text", "named", "stored"]
"""One fact about a column that bears on `NA` and `None`.

In order: it holds `NA`, `None`, an empty cell, another spelling of a missing value, a code like `EU`, one
like `APAC`, or any other text; the manifest has named it a category; its file has nulls, and so needs no
spelling for them.
"""

_CODE = re.compile(r"[A-Z]{2,5}")


class MissingValues:
    """Finds the missing cells, given the values of `data.missing`."""

    def __init__(self, given: Collection[Any]) -> None:
        self.given = frozenset(str(value).strip() for value in given)
        values = (literals.exact(string) for string in self.given)
        self._values = {value for value in values if value and value.kind != "boolean"}
        self._rounded = {(value.kind, value.rounded) for value in self._values}

    def masked(self, cells: Cells, values: Collection[str] = ()) -> Cells:
        """The cells, with the missing ones as null.

        `values` are usual spellings that count as values here.
        """
        if isinstance(cells, NumericCells):
            bounds = [value for value in self._values if value.kind == cells.kind]
            return cells.only(~cells.among(bounds)) if bounds else cells
        missing = self.given.union(literals.MISSING.difference(values), self._other_spellings(cells))
        if missing.isdisjoint(cells.strings):
            return cells
        return cells.respelled([None if string in missing else string for string in cells.strings])

    def in_floats(self, values: Array) -> Array:
        """Floats, such as a sparse matrix's values, with NaN for those that are missing."""
        with np.errstate(over="ignore"):
            for number in (number for kind, number in self._rounded if kind == "number"):
                values = np.where(values == values.dtype.type(number), np.nan, values)
        return values

    def evidence_in(self, cells: Cells) -> set[Evidence]:
        """The ways in which these cells are missing, other than those of `data.missing`."""
        if isinstance(cells, NumericCells):
            return {"empty"} if cells.array.null_count and len(cells.array) else set()
        evidence: set[Evidence] = {"empty"} if cells.counts[-1] else set()
        if usual := literals.MISSING.intersection(cells.strings) - self.given:
            counts = cells.counts
            for string in {
                string for code, string in enumerate(cells.strings) if string in usual and counts[code]
            }:
                evidence.add(
                    "NA"
                    if string == "NA"
                    else "None"
                    if string == "None"
                    else "spelled"
                    if string
                    else "empty"
                )
        return evidence if cells.from_text else evidence | {"stored"}

    def _other_spellings(self, cells: TextCells) -> Iterable[str]:
        """The strings that spell a value of `data.missing` in another way, such as `-999.0` for -999."""
        for kind in {kind for kind, _ in self._rounded}:
            parse = literals.parser(kind, cells.decimal)
            strings = filter(literals.VALUE_START.match, filter(None, cells.strings))
            near = (string for string in strings if (kind, parse(string)) in self._rounded)
            yield from (string for string in near if literals.exact(string, cells.decimal) in self._values)


def text_in(strings: Iterable[str | None], decimal: str) -> set[Evidence]:
    """The sorts of text among these strings. Numbers and dates are none."""
    evidence: set[Evidence] = set()
    for string in strings:
        if string is None or string in literals.MISSING or literals.quantity(string, decimal) is not None:
            continue
        if string == "YES" or not _CODE.fullmatch(string):
            return {"text"}
        evidence.add("two letters" if len(string) == 2 else "code")
    return evidence


def values_among(evidence: Collection[Evidence]) -> set[str]:
    """Which of `NA` and `None` a column holds as values, and not as missing ones."""
    held, found = set(AMBIGUOUS.intersection(evidence)), set(evidence)
    if found.isdisjoint(("two letters", "code", "text")):
        return set()
    if "named" in found or ("empty" in found and "spelled" not in found):
        return held
    return held & {"NA"} if "two letters" in found and "text" not in found else set()


def notes(name: str, evidence: Collection[Evidence], values: Collection[str]) -> list[str]:
    """Warns how `NA` and `None` were taken, where the file's format would suggest the other way."""
    if "named" in evidence:
        return []
    if values:
        strings = " and ".join(map(repr, sorted(values)))
        return [
            f"column {name} has {strings} among its categories: if that marks a gap, add it to data.missing"
        ]
    if (
        "stored" in evidence
        and (held := AMBIGUOUS.intersection(evidence))
        and {"code", "text"} & set(evidence)
    ):
        strings = " and ".join(map(repr, sorted(held)))
        return [
            f"column {name} has {strings} for its gaps: if that is a category, list it in data.categorical"
        ]
    return []
