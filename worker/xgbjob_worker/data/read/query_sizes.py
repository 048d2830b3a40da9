"""Reads the side file that gives the number of rows of each query."""

import numpy as np

from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.values.cells import Array
from xgbjob_worker.storage.files import Reader


class QuerySizes:
    """A side file with the number of rows of each query, as LightGBM and XGBoost's own loader take it."""

    def __init__(self, reader: Reader) -> None:
        self._location = reader.file.location
        with reader:
            sizes = reader.read().decode("utf-8-sig", "replace").split()
        if wrong := [size for size in sizes if not (size.isascii() and size.isdigit() and len(size) < 16)]:
            raise invalid(f"{self._location} must hold the size of one query a line, not {shown(wrong[0])}")
        self._ends = np.cumsum([0, *map(int, sizes)])
        self._row = 0

    def next(self, rows: int) -> Array:
        """The query number of each of the next `rows` rows."""
        self._row += rows
        return np.searchsorted(self._ends, np.arange(self._row - rows, self._row), "right")

    def check_used_up(self) -> None:
        """Refuses a file whose rows do not add up to the sizes."""
        if self._row != self._ends[-1]:
            raise invalid(
                f"it has {self._row:,} rows, but the sizes in {self._location} add up to {self._ends[-1]:,}"
            )
