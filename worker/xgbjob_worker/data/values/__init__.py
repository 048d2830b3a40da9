"""The values in a column, whichever way a file stores them. Every stage may use them.

`cells.py` holds one column of a block. `literals.py` and `dates.py` say what a string stands for, and
`missing.py` which cells count as missing.
"""

from xgbjob_worker.data.values.cells import (
    Array,
    Cells,
    NumericCells,
    TextCells,
    arrow_numbers,
    arrow_strings,
    cells_of,
)
from xgbjob_worker.data.values.literals import ValueKind

__all__ = [
    "Array",
    "Cells",
    "NumericCells",
    "TextCells",
    "ValueKind",
    "arrow_numbers",
    "arrow_strings",
    "cells_of",
]
