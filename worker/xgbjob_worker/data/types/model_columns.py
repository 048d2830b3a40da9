"""Reads a model's features from values in memory, each value as if it had come alone.

`ModelColumn` does the reading, as for a file. Its cost for a few rows is nearly all fixed, so the features
that are read alike go through it as one long column, and the model's own categories go through it only once.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from types import NoneType
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.schema import Feature
from xgbjob_worker.data.types.columns import ModelColumn
from xgbjob_worker.data.types.conversion import store_feature
from xgbjob_worker.data.values import Array, Cells, TextCells, cells_of, literals
from xgbjob_worker.data.values.cells import EXACT_IN_A_FLOAT, cells_of_strings
from xgbjob_worker.data.values.missing import MissingValues
from xgbjob_worker.errors import JobError

Values: TypeAlias = list[Any] | pa.Array
"""One column of some rows: Python's objects, of any mix of types, or an Arrow array."""

FEW_ROWS = 64
"""Up to so many rows, a column costs more than its values do."""
_FEW_VALUES = 1024
"""Up to so many, Python is quicker than the calls into Arrow."""
AS_IN_PYTHON = frozenset(t.id for t in (pa.int32(), pa.int64(), pa.float64(), pa.string(), pa.large_string()))
"""The usual types whose values mean the same as Python's objects. A type's id is quicker to hash."""
_LONG_ID = re.compile(r"-?[0-9]{16,}")


class ModelColumns:
    """The readers of a model's features. They keep nothing of what they read, and threads may share them."""

    def __init__(self, features: Sequence[Feature], missing: MissingValues) -> None:
        self._features = features
        self._columns = [ModelColumn(feature.column, missing, feature) for feature in features]
        self._known = {
            position: dict(zip(known, numbers_of(known, self._columns[position]).tolist(), strict=True))
            for position, feature in enumerate(features)
            if (known := feature.categories) is not None
        }
        self._rounded = {
            position: rounded
            for position, known in self._known.items()
            if (rounded := _rounded_ids(known, self._columns[position]))
        }

    def matrix(self, columns: Sequence[Values], rows: int) -> Array:
        """The features of a `Batch`, from one column for each."""
        for position, rounded in self._rounded.items():
            _refuse_rounded(columns[position], rounded, self._columns[position])
        matrix = np.empty((len(columns), rows), np.float32)
        if not (rows <= FEW_ROWS and self._read_together(columns, matrix)):
            for values, column, target in zip(columns, self._columns, matrix, strict=True):
                store_feature(target, numbers_of(values, column), column.name)
        return np.ascontiguousarray(matrix.T)

    def _read_together(self, columns: Sequence[Values], matrix: Array) -> bool:
        """Fills the matrix of a few rows. False for a bad value, whose column only a reading apart names."""
        alike: dict[tuple[str, Any], list[int]] = defaultdict(list)
        try:
            for position, values in enumerate(columns):
                if position in self._known:
                    matrix[position] = self._codes(values, position)
                else:
                    stored = None if isinstance(values, list) else values.type
                    alike[self._features[position].type, stored].append(position)
            for (_, stored), positions in alike.items():
                parts, column = [columns[position] for position in positions], self._columns[positions[0]]
                joined = list(chain.from_iterable(parts)) if stored is None else pa.concat_arrays(parts)
                store_feature(target := np.empty(len(joined), np.float32), numbers_of(joined, column), "")
                matrix[positions] = target.reshape(len(positions), -1)
        except (JobError, pa.ArrowException):
            return False
        return True

    def _codes(self, values: Values, position: int) -> Array | list[Any]:
        plain, known = values, self._known[position]
        if not isinstance(values, list):
            stored = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
            plain = values.to_pylist() if stored.id in AS_IN_PYTHON else []
        codes = [np.nan if v is None else known.get(v) if type(v) in (str, int) else None for v in plain]
        return codes if codes and None not in codes else numbers_of(values, self._columns[position])


def _rounded_ids(known: Mapping[Any, float], column: ModelColumn) -> set[float]:
    """The floats that long categories round to, and that no longer read as those."""
    ids = [category for category in known if _LONG_ID.fullmatch(str(category))]
    floats = [float(str(each)) for each in ids]
    codes = numbers_of(floats, column) if ids else ()
    return {number for each, number, code in zip(ids, floats, codes, strict=True) if code != known[each]}


def _refuse_rounded(values: Values, rounded: set[float], column: ModelColumn) -> None:
    """Beside a null, pandas reads integers as floats, also from a file in which a job finds every digit."""
    plain = values if isinstance(values, list) else values.to_pylist()
    if any(isinstance(value, float) and value in rounded for value in plain):
        raise invalid(f"column {shown(column.name)} has lost digits as a float: give integers or text")


def numbers_of(values: Values, column: ModelColumn) -> Array:
    """The values as the model takes them, with NaN where they are missing."""
    if not isinstance(values, list):
        if len(values) > _FEW_VALUES or values.type.id not in AS_IN_PYTHON:
            return _read(values, column)
        values = list(values.to_pylist())
    types = set(map(type, values)) - {NoneType}
    if column.kind == "number" and types <= {int, float}:
        with suppress(OverflowError):
            if not (np.abs(floats := np.array(values, np.float64)) >= EXACT_IN_A_FLOAT).any():
                return column.in_floats(floats)
    if types == {str} and len(values) <= _FEW_VALUES:
        return _read_cells(cells_of_strings(values), column)
    if len(types) < 2:
        return _read_objects(values, column)
    by_type = defaultdict(list)
    for row, value in enumerate(values):
        if value is not None:
            by_type[type(value)].append(row)
    numbers = np.full(len(values), np.nan)
    for rows in by_type.values():
        numbers[rows] = _read_objects([values[row] for row in rows], column)
    return numbers


def _read_objects(values: list[Any], column: ModelColumn) -> Array:
    """Reads values of one Python type, which may yet have no Arrow type in common."""
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        if len(values) > 1:
            return np.concatenate([_read_objects([value], column) for value in values])
        if not isinstance(values[0], int | np.datetime64):
            raise _unreadable(column, shown(values[0])) from None
        text = str(values[0])  # It has more than 64 bits, or a unit that Arrow lacks.
        array = pa.array([None if text == "NaT" else text])
    return _read(array, column)


def _read(array: pa.Array, column: ModelColumn) -> Array:
    if pa.types.is_nested(array.type):
        if array.null_count < len(array):
            raise _unreadable(column, shown(array.drop_null()[0].as_py()))
        array = pa.nulls(len(array))
    return _read_cells(cells_of(array, column.name, from_text=False), column)


def _read_cells(cells: Cells, column: ModelColumn) -> Array:
    if column.kind != "number" or not isinstance(cells, TextCells):
        return column.read(cells, "", "test")
    # Text for a number may be booleans or dates. In a file most of the column decides, and here each value.
    kinds = [
        "number" if text is None or literals.as_number(text) is not None else literals.infer_kind([text], ".")
        for text in cells.strings
    ]
    numbers = np.full(len(cells.codes), np.nan)
    for kind in dict.fromkeys(kinds):
        strings = [text if own == kind else None for text, own in zip(cells.strings, kinds, strict=True)]
        numbers = np.fmax(numbers, column.read(cells.respelled(strings), "", "test"))
    return numbers


def _unreadable(column: ModelColumn, value: str) -> JobError:
    return invalid(f"column {shown(column.name)} holds {value}, which is no number, text, boolean or date")
