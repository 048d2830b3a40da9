"""Finds a word among a model's categories or classes, in whichever way either of them is spelled."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from xgbjob_worker.data.values import literals
from xgbjob_worker.data.values.cells import Cells, TextCells


class Codebook:
    UNSEEN = -1

    def __init__(self, categories: Collection[Any]) -> None:
        self.codes = {str(category): code for code, category in enumerate(categories)}

    def code(self, word: str, decimal: str = ".") -> int:
        """A category that is spelled just so comes before one that only has the same value."""
        if (code := self.codes.get(word)) is not None:
            return code
        forms = _forms(word, decimal, self._answers)
        return next((self._others[form] for form in forms if form in self._others), self.UNSEEN)

    def gap_words(self, cells: Cells) -> set[str]:
        """The usual spellings of a gap that are categories. A text file's empty cell never is."""
        found = {word for word in literals.MISSING if word in self.codes or word in self._padded}
        return found - {""} if isinstance(cells, TextCells) and cells.written else found

    def spelled_alike(self, cells: TextCells) -> TextCells:
        """With their padding, where a category has just that padding."""
        if not cells.padded:
            return cells
        pairs = zip([*cells.padded, None], cells.words, strict=True)
        return cells.respelled([padded if padded in self.codes else word for padded, word in pairs])

    @cached_property
    def _padded(self) -> set[str]:
        return {word.strip() for word in self.codes if word != word.strip()}

    @cached_property
    def _answers(self) -> bool:
        """Whether the categories are a word for yes and one for no."""
        return len(self.codes) == 2 and set(map(literals.as_answer, self.codes)) == {0, 1}

    @cached_property
    def _others(self) -> dict[str, int]:
        others = dict(self.codes)
        for word, code in self.codes.items():
            plain = word.strip()
            for form in (plain, literals.canonical(plain) or literals.identifier(plain), *_unrounded(plain)):
                others.setdefault(form, code)
            if self._answers:
                others.setdefault(f"answer {literals.as_answer(plain)}", code)
        return others


def _forms(word: str, decimal: str, answers: bool) -> Iterator[str]:
    yield literals.canonical(word, decimal) or literals.identifier(word)
    if answers:
        yield f"answer {literals.as_answer(word)}"
    value = literals.exact(word, decimal)
    if value and value.kind != "number":  # A model may know dates as days, and booleans as 0 and 1.
        yield literals.canonical(repr(value.rounded)) or word


def _unrounded(word: str) -> Iterator[str]:
    """0.1 for a model's 0.10000000149011612, which was a float32, and 19.99 for its 19.990000000000002."""
    if len(word) > 15 and literals.is_fraction(word):
        number = float(word)
        yield repr(float(f"{number:.15g}"))
        if float(np.float32(number)) == number:
            yield repr(float(str(np.float32(number))))
