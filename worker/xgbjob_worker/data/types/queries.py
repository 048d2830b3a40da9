"""Numbers the queries as they first appear. Every rank reads all rows, so all number them alike."""

import numpy as np

from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.values import literals
from xgbjob_worker.data.values.cells import Array, Cells


class QueryNumbers:
    """The numbers of one data set's queries."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, str], int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def number(self, cells: Cells, column: str, scope: str = "") -> Array:
        """Each row's query number. Equal values are one query within the same `scope`."""
        strings = cells.as_strings()
        codes, firsts = np.unique(strings.codes, return_index=True)
        numbers = np.zeros(len(strings.strings), np.int64)
        for code in codes[np.argsort(firsts)].tolist():
            if not (string := strings.strings[code]):
                raise invalid(
                    f"the query column {shown(column)} is empty in some rows: fill it, or set data.filter"
                )
            numbers[code] = self._numbers.setdefault(
                (scope, literals.identifier(string, strings.decimal)), len(self._numbers)
            )
        return numbers[strings.codes]
