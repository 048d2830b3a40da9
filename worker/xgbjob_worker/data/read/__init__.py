"""Stage 1: finds the input files, and parses them into blocks of columns.

`inventory.py` lists the files (`listing.py`), unites their columns (`layout.py`) and cuts them into pieces.
`formats/` parses a piece into blocks. `filters.py` compares cells and Hive partitions with `data.filter`.
"""

from xgbjob_worker.data.read.column_names import ColumnNames, distinct, elements, respelled
from xgbjob_worker.data.read.filters import ConditionProfile, FilterCondition, TextRules, condition_of
from xgbjob_worker.data.read.formats import open_table
from xgbjob_worker.data.read.formats.table import Block, Parse, QuoteAcrossPiecesError, TableFile
from xgbjob_worker.data.read.formats.text import TextFile
from xgbjob_worker.data.read.formats.vectors import is_vector, lengths_of, unpacked
from xgbjob_worker.data.read.inventory import DATASETS, InputFile, Inventory, Piece, SourceFile, partition_of
from xgbjob_worker.data.read.layout import AbsentColumns, Layout
from xgbjob_worker.data.read.listing import GROUP_SUFFIXES, data_files
from xgbjob_worker.data.read.options import ParseOptions, ReadOptions
from xgbjob_worker.data.read.query_sizes import QuerySizes
from xgbjob_worker.data.read.windows import folder_date, named_windows

__all__ = [
    "DATASETS",
    "GROUP_SUFFIXES",
    "AbsentColumns",
    "Block",
    "ColumnNames",
    "ConditionProfile",
    "FilterCondition",
    "InputFile",
    "Inventory",
    "Layout",
    "Parse",
    "ParseOptions",
    "Piece",
    "QuerySizes",
    "QuoteAcrossPiecesError",
    "ReadOptions",
    "SourceFile",
    "TableFile",
    "TextFile",
    "TextRules",
    "condition_of",
    "data_files",
    "distinct",
    "elements",
    "folder_date",
    "is_vector",
    "lengths_of",
    "named_windows",
    "open_table",
    "partition_of",
    "respelled",
    "unpacked",
]
