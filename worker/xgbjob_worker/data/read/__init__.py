"""Stage 1: finds the input files, and parses them into blocks of columns."""

from xgbjob_worker.data.read.column_names import ColumnNames
from xgbjob_worker.data.read.formats import open_table
from xgbjob_worker.data.read.formats.table import Block, TableFile
from xgbjob_worker.data.read.formats.text import TextFile
from xgbjob_worker.data.read.inventory import DATASETS, Inventory
from xgbjob_worker.data.read.layout import Layout
from xgbjob_worker.data.read.options import ParseOptions, ReadOptions

__all__ = [
    "DATASETS",
    "Block",
    "ColumnNames",
    "Inventory",
    "Layout",
    "ParseOptions",
    "ReadOptions",
    "TableFile",
    "TextFile",
    "open_table",
]
