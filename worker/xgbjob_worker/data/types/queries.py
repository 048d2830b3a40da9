"""Queries are numbered as they first appear. Every rank reads all rows, so all number them alike."""

import numpy as np

from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.values import literals
from xgbjob_worker.data.values.cells import Array, Cells


class Queries:
    """Those of one data set."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, str], int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def number(self, cells: Cells, column: str, scope: str = "") -> Array:
        """Equal values are one query within the same `scope`."""
        words = cells.as_words()
        codes, firsts = np.unique(words.codes, return_index=True)
        numbers = np.zeros(len(words.words), np.int64)
        for code in codes[np.argsort(firsts)].tolist():
            if not (word := words.words[code]):
                raise invalid(
                    f"the query column {shown(column)} is empty in some rows: fill it, or set data.filter"
                )
            numbers[code] = self._numbers.setdefault(
                (scope, literals.identifier(word, words.decimal)), len(self._numbers)
            )
        return numbers[words.codes]
