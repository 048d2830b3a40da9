"""The values in a column, whichever way a file stores them."""

from xgbjob_worker.data.values.cells import (
    Array,
    Cells,
    NumericCells,
    TextCells,
    arrow_numbers,
    arrow_strings,
    cells_of,
)

__all__ = ["Array", "Cells", "NumericCells", "TextCells", "arrow_numbers", "arrow_strings", "cells_of"]
