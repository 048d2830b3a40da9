"""The file formats, each of which implements `TableFile`. A format is imported only when a file needs it."""

import re
from importlib import import_module

from xgbjob_worker.data.read.formats.aligned import AlignedTable, FileFormat
from xgbjob_worker.data.read.formats.table import TableFile
from xgbjob_worker.data.read.formats.text import TextFile
from xgbjob_worker.data.read.options import ParseOptions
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
"""Matches a row with a feature, after any comments and rows that have only a label."""


def open_table(reader: Reader, format: str | FileFormat, options: ParseOptions) -> TableFile:
    """Opens a file. With a format's name it has its own columns, and with a `FileFormat` those of the job."""
    if isinstance(format, FileFormat):
        return AlignedTable(open_table(reader, format.name, options), format)
    module, name = TABLES[format]
    table: TableFile = getattr(import_module(f"{__name__}.{module}"), name)(reader, options)
    return table


def format_of(reader: Reader, options: ParseOptions) -> str:
    """The name of a file's format: from `data.format`, or the file's name, or its first bytes."""
    if options.format:
        return options.format
    for suffix in reversed(reader.file.location.rpartition("/")[2].lower().split(".")[1:]):
        for format, suffixes in SUFFIXES.items():
            if suffix in suffixes:
                return format
    if format := {b"PAR1": "parquet", b"\x0a\x23\xd7\xce": "recordio"}.get(reader.between(0, 4), ""):
        return format
    return "libsvm" if LIBSVM.match(TextFile(reader, options).head) else "csv"
