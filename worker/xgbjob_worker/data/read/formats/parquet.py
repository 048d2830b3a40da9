"""Reads Parquet. A piece is a row group, of which only the columns in use are fetched."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from xgbjob_worker.data import limits
from xgbjob_worker.data.errors import invalid, too_large
from xgbjob_worker.data.read.column_names import distinct, in_given_spelling
from xgbjob_worker.data.read.formats.table import BLOCK_ROWS, Block, Parse, TableFile
from xgbjob_worker.data.read.formats.vectors import is_vector, lengths_of
from xgbjob_worker.data.read.options import ParseOptions
from xgbjob_worker.storage.files import Reader

BYTES_A_CELL = 4
BLOCK_CELLS = 1 << 22
PROBE_ROWS = 256
STRINGS = (pa.string(), pa.large_string(), pa.string_view(), pa.binary_view())
"""The types that are read as dictionaries."""
DELTA_STRINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}
"""The encodings that Arrow cannot read into a dictionary."""


class ParquetTable(TableFile):
    """A Parquet file. Opening it reads only the footer."""

    def __init__(self, reader: Reader, options: ParseOptions) -> None:
        self._reader = reader
        file = self._open(None, [])
        self._metadata, self._schema = file.metadata, file.schema_arrow
        stored = self._schema.names
        if len(stored) > limits.COLUMNS:
            raise too_large(f"it has {len(stored):,} columns, and the limit is {limits.COLUMNS:,}")
        self._fields = list(self._schema)
        self._strings = [field.name for field in self._fields if field.type in STRINGS]
        index, self._range = _pandas_index(self._schema, self._metadata.num_rows)
        names = self._renamed(stored, index, options.columns) if options.columns else stored
        self.columns, self.repeated = distinct([*names, *self._range])
        self.indexes = [
            name
            for name, own in zip(self.columns, [*stored, *self._range], strict=True)
            if own in index or own in self._range
        ]
        types = zip(self.columns, self._schema.types, strict=False)
        self.vector_columns = [name for name, stored_type in types if is_vector(stored_type)]

    def vector_length(self, column: str) -> int:
        for (vectors,) in self._batches(None, [self.columns.index(column)], PROBE_ROWS):
            if length := next(filter(None, lengths_of(vectors).to_pylist()), 0):
                return int(length)
        return 0

    def piece_sizes(self) -> list[int]:
        cells = self._cells(self.columns[: len(self._schema)])
        return [rows * cells * BYTES_A_CELL for rows in self._group_rows(self._metadata.num_row_groups)]

    def count_rows(self, piece: int | None, probe: int) -> float:
        return int((self._metadata if piece is None else self._metadata.row_group(piece)).num_rows)

    def blocks(
        self, piece: int | None, columns: Sequence[str], text_columns: Collection[str]
    ) -> Iterator[Parse]:
        stored = dict(zip(self.columns, range(len(self._schema)), strict=False))
        read = [name for name in columns if name in stored] or self.columns[:1]
        rows = max(1, min(BLOCK_ROWS, BLOCK_CELLS // max(1, self._cells(columns))))
        numbered = self._range and self.columns[-1] in columns
        start = sum(self._group_rows(piece or 0)) if numbered else 0
        for arrays in self._batches(piece, [stored[name] for name in read], rows):
            block, end = dict(zip(read, arrays, strict=True)), start + len(arrays[0])
            for index in self._range.values() if numbered else ():
                block[self.columns[-1]] = pa.array(index.start + index.step * np.arange(start, end))
            yield partial(Block, end - start, block)
            start = end

    def _renamed(self, stored: list[str], index: Collection[str], given: list[str]) -> list[str]:
        """The names that `data.columns` gives to the stored columns.

        It may leave out the index, as pandas does.
        """
        own = stored if len(given) == len(stored) else [name for name in stored if name not in index]
        if len(given) != len(own):
            raise invalid(f"it has {len(own)} columns, but data.columns names {len(given)}")
        if (names := in_given_spelling(own, given)) is None:
            names, self.replaced = given, own
        others = iter(names)
        return names if own is stored else [name if name in index else next(others) for name in stored]

    def _cells(self, columns: Sequence[str]) -> int:
        """The number of values that these columns have in each row."""
        return sum(self.vectors.get(name, 1) for name in columns)

    def _group_rows(self, groups: int) -> list[int]:
        return [self._metadata.row_group(group).num_rows for group in range(groups)]

    def _batches(self, piece: int | None, positions: list[int], rows: int) -> Iterator[list[pa.Array]]:
        """Reads the columns at `positions`, in batches of `rows` rows."""
        fields = [self._fields[position] for position in positions]
        deltas = self._delta_encoded(piece)
        forced = any(pa.types.is_dictionary(field.type) for field in fields if field.name in deltas)
        strings = [name for name in self._strings if name not in deltas]
        file = self._open(_without_arrow_schema(self._metadata) if forced else self._metadata, strings)
        names = list(dict.fromkeys(field.name for field in fields))
        places: list[int] = []
        for batch in file.iter_batches(rows, None if piece is None else [piece], names, use_threads=False):
            places = places or [  # Asking for a name gives all columns of that name.
                batch.schema.get_all_field_indices(field.name)[self._repeats.get(position, 0)]
                for field, position in zip(fields, positions, strict=True)
            ]
            arrays = list(map(batch.column, places))
            yield list(map(_as_typed, arrays, fields)) if deltas else arrays

    def _delta_encoded(self, piece: int | None) -> set[str]:
        """The text columns that Arrow cannot read as dictionaries in this piece."""
        groups = range(self._metadata.num_row_groups) if piece is None else [piece]
        return {
            name
            for group in map(self._metadata.row_group, groups)
            for leaf, name in self._text_leaves.items()
            if DELTA_STRINGS.intersection(group.column(leaf).encodings)
        }

    @cached_property
    def _text_leaves(self) -> dict[int, str]:
        """The columns that may be read as dictionaries, by Parquet's number for them."""
        names = {*self._strings, *(f.name for f in self._fields if pa.types.is_dictionary(f.type))}
        leaves = enumerate(self._metadata.schema if names else ())
        return {number: leaf.path for number, leaf in leaves if leaf.path in names}

    @cached_property
    def _repeats(self) -> dict[int, int]:
        """How many columns of the same name are before each column, by position."""
        names = [name for name, count in Counter(self._schema.names).items() if count > 1]
        return {p: n for name in names for n, p in enumerate(self._schema.get_all_field_indices(name))}

    def _open(self, metadata: Any, dictionaries: list[str]) -> Any:
        """Opens the file with Arrow.

        Spark's INT96 timestamps are read in microseconds, since nanoseconds would wrap around after the year
        2262.
        """
        return pq.ParquetFile(
            self._reader.view(),
            metadata=metadata,
            read_dictionary=dictionaries,
            pre_buffer=False,
            buffer_size=1 << 20,
            coerce_int96_timestamp_unit="us",
        )


def _pandas_index(schema: pa.Schema, rows: int) -> tuple[set[str], dict[str, range]]:
    """The columns that hold the index, and a named range index, of which only the bounds are stored."""
    stored = {name for name in schema.names if name.startswith(("__index_level_", "__null_dask_"))}
    ranges = {}
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        for level in json.loads((schema.metadata or {})[b"pandas"])["index_columns"]:
            if isinstance(level, str):
                stored.add(level)
            elif level["name"] is not None and (name := str(level["name"])) not in schema.names:
                numbers = range(level["start"], level["stop"], level["step"])
                ranges = {name: numbers} if len(numbers) == rows else {}
    return stored, ranges


def _without_arrow_schema(metadata: Any) -> Any:
    """Hides the writer's Arrow types, which make Arrow read a dictionary. It has no option for that."""
    footer = pa.BufferOutputStream()
    metadata.write_metadata_file(footer)
    hidden = footer.getvalue().to_pybytes().replace(b"ARROW:schema", b"arrow:hidden")
    return pq.read_metadata(pa.BufferReader(hidden))


def _as_typed(array: pa.Array, field: pa.Field) -> pa.Array:
    """The array as its writer typed it, and text as a dictionary, as in any other encoding."""
    if pa.types.is_dictionary(array.type):
        return array
    if field.type in STRINGS:
        return array.cast(pa.binary() if field.type == pa.binary_view() else pa.string()).dictionary_encode()
    return array if pa.types.is_dictionary(field.type) else array.cast(field.type)
