"""The three forms of rows that a model takes: a pandas frame, an Arrow table and a list of dicts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.read import ColumnNames
from xgbjob_worker.data.types import AS_IN_PYTHON, FEW_ROWS, Values

_OBJECT = np.dtype(object)
_SCALARS = frozenset((str, int, bool))


class FrameRows:
    """A pandas frame. The named levels of its index count as they do in a Parquet file."""

    ordered = True

    def __init__(self, frame: pd.DataFrame) -> None:
        self.index, self.count = frame.index, len(frame)
        labels = frame.columns.tolist()
        levels = [name for name in frame.index.names if name is not None and name not in labels]
        if levels:
            frame = frame.copy(deep=False)
            for level in levels:
                frame[level] = frame.index.get_level_values(level)
        self._frame = frame
        self.names, self.indexes = tuple(map(str, labels + levels)), len(levels)
        self.named = not all(isinstance(label, int) for label in labels)
        # It is private, but `items` and `dtypes` cost 10 to 20 times as much: 1 ms for 100 columns.
        self._arrays = list(frame._iter_column_arrays())

    def column(self, position: int) -> Values:
        array = self._arrays[position]
        if isinstance(array, np.ndarray) and self.count <= FEW_ROWS and array.dtype.char in "dlq?":
            return list(array.tolist())
        if isinstance(array, pd.arrays.ArrowStringArray) and self.count <= FEW_ROWS:
            return list(array.__arrow_array__().to_pylist())
        if array.dtype != _OBJECT:
            plain = isinstance(array, np.ndarray) or hasattr(array, "__arrow_array__")
            with suppress(pa.ArrowException, TypeError):  # Such as for categories of several types.
                return _whole(pa.array(array if plain else self._frame.iloc[:, position], from_pandas=True))
        return list(array)

    def nested(self) -> list[int]:
        types = (array.dtype for array in self._arrays)
        return [at for at, dtype in enumerate(types) if dtype.kind in "OV" and dtype.type is not str]

    def kept(self, position: int) -> Any:
        return self._frame.iloc[:, position].array


class ArrowRows:
    """An Arrow table or record batch."""

    index, indexes, named, ordered = None, 0, True, True

    def __init__(self, table: pa.Table | pa.RecordBatch) -> None:
        whole = isinstance(table, pa.Table) and 0 < table.num_rows <= FEW_ROWS and table.to_batches()
        self._columns = (whole[0] if whole and len(whole) == 1 else table).columns  # Arrays are quicker.
        self.count = table.num_rows
        self.names, self._plain = _described(table.schema.remove_metadata().serialize().to_pybytes())

    def column(self, position: int) -> Values:
        column = self._columns[position]
        return column.to_pylist() if self._plain[position] and self.count <= FEW_ROWS else _whole(column)

    def nested(self) -> list[int]:
        return [at for at, plain in enumerate(self._plain) if not plain]

    def kept(self, position: int) -> Any:
        return self._columns[position].to_pandas().array


class DictRows:
    """A list of dicts. Each must have every column that is read, with None for a missing value."""

    index, indexes, named, ordered = None, 0, True, False

    def __init__(self, rows: Sequence[Mapping[Any, Any]]) -> None:
        for number, row in enumerate(rows):
            if not isinstance(row, dict | Mapping):
                raise invalid(f"row {number} is {shown(row)}, and not a dict of columns and their values")
        self._rows, self._keys = rows, list(rows[0] if rows else ())
        self.count, self.names = len(rows), tuple(map(str, self._keys))

    def column(self, position: int) -> Values:
        key = self._keys[position]
        try:
            return [row[key] for row in self._rows]
        except KeyError:
            return [self._respelled(number, str(key)) for number in range(self.count)]

    def nested(self) -> list[int]:
        return [
            at
            for at, (key, value) in enumerate(self._rows[0].items())
            if type(value) not in _SCALARS
            and not (isinstance(value, float) and value == value)
            and all(key in row for row in self._rows)
        ]

    def kept(self, position: int) -> Any:
        values = self.column(position)
        mixed = len(set(map(type, values))) > 1  # Beside a None, pandas would round a long id.
        return pd.Series(values, dtype=object if mixed else None).array

    def _respelled(self, number: int, name: str) -> Any:
        """A row's value under a name that may differ from the first row's in letter case."""
        row = {str(key): value for key, value in self._rows[number].items()}
        if len(like := ColumnNames(row).like(name)) != 1:
            raise invalid(f"row {number} lacks {shown(name)}: give None for a missing value")
        return row[like[0]]


def rows_of(rows: Any) -> FrameRows | ArrowRows | DictRows:
    if isinstance(rows, list | tuple):
        return DictRows(rows)
    if isinstance(rows, pd.DataFrame):
        return FrameRows(rows)
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return ArrowRows(rows)
    raise invalid(f"give a pandas frame, an Arrow table or a list of dicts, and not {type(rows).__name__}")


@lru_cache(16)
def _described(stored: bytes) -> tuple[tuple[str, ...], list[bool]]:
    """A serialized schema's names, and which of its types are plain. Bytes are the quickest key."""
    schema = pa.ipc.read_schema(pa.py_buffer(stored))
    return tuple(schema.names), [each.id in AS_IN_PYTHON for each in schema.types]


def _whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
