"""Gives a file the columns of the job, whatever its own are."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_worker.data.read.column_names import elements
from xgbjob_worker.data.read.formats.table import Block, Parse, TableFile
from xgbjob_worker.data.read.formats.vectors import unpacked


class FileFormat(Record):
    """How one file is read."""

    name: str
    renamed: dict[str, str] = Field(default_factory=dict)
    """The job's spelling of the columns and partition keys that the file spells in another case."""
    absent: list[str] = Field(default_factory=list)
    """Columns that only other files have, and that are null here."""
    vectors: dict[str, int] = Field(default_factory=dict)
    """The lengths of the vectors, whose elements are columns too."""


class AlignedTable(TableFile):
    """Wraps a file to rename its columns, add those that it lacks as nulls, and unpack its vectors."""

    def __init__(self, table: TableFile, format: FileFormat) -> None:
        table.columns = [format.renamed.get(name, name) for name in table.columns]
        table.vectors = self.vectors = format.vectors
        self._table = table
        self._absent = set(format.absent)
        self._vector_of = {
            element: vector for vector, length in self.vectors.items() for element in elements(vector, length)
        }
        self.columns = [*table.columns, *format.absent, *self._vector_of]
        self.named, self.sparse, self.from_text = table.named, table.sparse, table.from_text

    @property
    def may_start_in_quotes(self) -> bool:  # type: ignore[override]
        return self._table.may_start_in_quotes

    def piece_sizes(self) -> list[int]:
        return self._table.piece_sizes()

    def count_rows(self, piece: int | None, probe: int) -> float:
        return self._table.count_rows(piece, probe)

    def blocks(
        self, piece: int | None, columns: Sequence[str], text_columns: Collection[str]
    ) -> Iterator[Parse]:
        needed = dict.fromkeys(self._vector_of.get(name, name) for name in columns)
        vectors = {self._vector_of[name] for name in columns if name in self._vector_of}
        stored = [name for name in needed if name not in self._absent] or self._table.columns[:1]
        for parse in self._table.blocks(piece, stored, text_columns):
            yield partial(self._completed, parse, needed, vectors) if vectors or self._absent else parse

    def _completed(self, parse: Parse, needed: Collection[str], vectors: Collection[str]) -> Block:
        block = parse()
        columns = block.columns | {name: pa.nulls(block.rows) for name in needed if name in self._absent}
        for vector in vectors:
            length = self.vectors[vector]
            columns |= zip(elements(vector, length), unpacked(columns[vector], vector, length), strict=True)
        return replace(block, columns=columns)
