"""The file formats, behind the one face in `table.py`. Each is imported only when a file needs it."""

import re
from importlib import import_module

from xgbjob_api.spec.data import Data
from xgbjob_worker.data.formats.aligned import AlignedTable, Format
from xgbjob_worker.data.formats.table import Table
from xgbjob_worker.data.formats.text import Text
from xgbjob_worker.storage.files import Reader

TABLES = {
    "csv": ("delimited", "CsvTable"),
    "parquet": ("parquet", "ParquetTable"),
    "libsvm": ("libsvm", "LibsvmTable"),
    "recordio": ("recordio", "RecordioTable"),
}
SUFFIXES = {
    "csv": ("csv", "tsv"),
    "parquet": ("parquet", "parq", "pq"),
    "libsvm": ("libsvm", "svm"),
    "recordio": ("pb", "pbr", "rec", "recordio"),
}
LIBSVM = re.compile(rb"(#.*+\s++|[-+.\deE]++ *+[\r\n]++)*+[-+.\deE:]+[ \t]+(qid|\d+):[-+.\deE]+(\s|$)")
"""A row with a feature, after any comments and rows that have only a label."""


def open_table(reader: Reader, format: str | Format, spec: Data) -> Table:
    """With a format's name the file has its own columns, and with a `Format` those of the job."""
    if isinstance(format, Format):
        return AlignedTable(open_table(reader, format.name, spec), format)
    module, name = TABLES[format]
    table: Table = getattr(import_module(f"{__name__}.{module}"), name)(reader, spec)
    return table


def format_of(reader: Reader, spec: Data) -> str:
    """From the spec, or the file's name, or its first bytes."""
    if spec.format:
        return spec.format
    for suffix in reversed(reader.file.location.rpartition("/")[2].lower().split(".")[1:]):
        for format, suffixes in SUFFIXES.items():
            if suffix in suffixes:
                return format
    if format := {b"PAR1": "parquet", b"\x0a\x23\xd7\xce": "recordio"}.get(reader.between(0, 4), ""):
        return format
    return "libsvm" if LIBSVM.match(Text(reader, spec).head) else "csv"
