"""Queries are numbered as they first appear. Every rank reads all rows, so all number them alike."""

import numpy as np

from xgbjob_api.spec.data import Data
from xgbjob_worker.data import spelling
from xgbjob_worker.data.cells import Array, Cells
from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.inventory import InputFile
from xgbjob_worker.storage import Input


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
                (scope, spelling.identifier(word, words.decimal)), len(self._numbers)
            )
        return numbers[words.codes]


class GroupSizes:
    """A side file with the number of rows of each query, as LightGBM and XGBoost's own loader take it."""

    def __init__(self, spec: Data, file: InputFile) -> None:
        self._location = file.location
        with Input(getattr(spec, file.dataset)).open(file) as reader:
            sizes = reader.read().decode("utf-8-sig", "replace").split()
        if wrong := [size for size in sizes if not (size.isascii() and size.isdigit() and len(size) < 16)]:
            raise invalid(f"{file.location} must hold the size of one query a line, not {shown(wrong[0])}")
        self._ends = np.cumsum([0, *map(int, sizes)])
        self._row = 0

    def next(self, rows: int) -> Array:
        """The queries of the next rows."""
        self._row += rows
        return np.searchsorted(self._ends, np.arange(self._row - rows, self._row), "right")

    def check_used_up(self) -> None:
        if self._row != self._ends[-1]:
            raise invalid(
                f"it has {self._row:,} rows, but the sizes in {self._location} add up to {self._ends[-1]:,}"
            )
