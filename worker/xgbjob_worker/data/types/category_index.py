"""Finds a string among a model's categories or classes, in whichever way either of them is spelled."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from xgbjob_worker.data.values import literals
from xgbjob_worker.data.values.cells import Cells, TextCells


class CategoryIndex:
    """Maps strings to the codes of a fixed list of categories."""

    UNSEEN = -1

    def __init__(self, categories: Collection[Any]) -> None:
        self.codes = {str(category): code for code, category in enumerate(categories)}

    def code(self, string: str, decimal: str = ".") -> int:
        """A string's code, or `UNSEEN`.

        A category that is spelled just so comes before one that only has the same value.
        """
        if (code := self.codes.get(string)) is not None:
            return code
        forms = _forms(string, decimal, self._answers)
        return next((self._others[form] for form in forms if form in self._others), self.UNSEEN)

    def missing_strings(self, cells: Cells) -> set[str]:
        """The usual spellings of a missing value that are categories. A text file's empty cell never is."""
        found = {string for string in literals.MISSING if string in self.codes or string in self._padded}
        return found - {""} if isinstance(cells, TextCells) and cells.from_text else found

    def spelled_alike(self, cells: TextCells) -> TextCells:
        """Gives cells their padding back, where a category has just that padding."""
        if not cells.padded:
            return cells
        pairs = zip([*cells.padded, None], cells.strings, strict=True)
        return cells.respelled([padded if padded in self.codes else string for padded, string in pairs])

    @cached_property
    def _padded(self) -> set[str]:
        return {string.strip() for string in self.codes if string != string.strip()}

    @cached_property
    def _answers(self) -> bool:
        """Whether the categories are a word for yes and one for no."""
        return len(self.codes) == 2 and set(map(literals.as_answer, self.codes)) == {0, 1}

    @cached_property
    def _others(self) -> dict[str, int]:
        """The code for every other spelling of each category."""
        others = dict(self.codes)
        for string, code in self.codes.items():
            plain = string.strip()
            for form in (plain, literals.canonical(plain) or literals.identifier(plain), *_unrounded(plain)):
                others.setdefault(form, code)
            if self._answers:
                others.setdefault(f"answer {literals.as_answer(plain)}", code)
        return others


def _forms(string: str, decimal: str, answers: bool) -> Iterator[str]:
    """The spellings by which a string is looked up, the likeliest first."""
    yield literals.canonical(string, decimal) or literals.identifier(string)
    if answers:
        yield f"answer {literals.as_answer(string)}"
    value = literals.exact(string, decimal)
    if value and value.kind != "number":  # A model may know dates as days, and booleans as 0 and 1.
        yield literals.canonical(repr(value.rounded)) or string


def _unrounded(string: str) -> Iterator[str]:
    """The short spellings of a number that a model holds with rounding errors.

    They are 0.1 for 0.10000000149011612, which was a float32, and 19.99 for 19.990000000000002.
    """
    if len(string) > 15 and literals.is_fraction(string):
        number = float(string)
        yield repr(float(f"{number:.15g}"))
        if float(np.float32(number)) == number:
            yield repr(float(str(np.float32(number))))
