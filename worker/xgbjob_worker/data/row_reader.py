"""Turns rows that are in memory into a `Batch` for a model, by the rules that hold for `data.test`."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from xgbjob_api.reasons import Reason
from xgbjob_api.spec.data import Column, Data
from xgbjob_worker.data import limits
from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.errors import invalid, listed, shown
from xgbjob_worker.data.plan import column_options
from xgbjob_worker.data.read import Layout, distinct, elements, is_vector, lengths_of, unpacked
from xgbjob_worker.data.schema import Feature, Schema
from xgbjob_worker.data.types import (
    ColumnLookup,
    ModelColumn,
    ModelColumns,
    Values,
    assign_roles,
    margins_of,
    numbers_of,
)
from xgbjob_worker.data.values.missing import MissingValues
from xgbjob_worker.data.vector_rows import VECTOR, sparse_rows, takes_vector
from xgbjob_worker.errors import JobError

OFFSET = "offset"
"""The offset's column, for a model whose columns had no names."""
_WHERE = "the input"
_SEQUENCES = (list, tuple, np.ndarray)
_MATCHES = 16
"""For how many sets of columns the match with the model's is kept."""


class Rows(Protocol):
    """A table in memory."""

    count: int
    names: tuple[str, ...]
    """Those of the columns, and then those of the `indexes`."""
    indexes: int
    named: bool
    """False if the columns only have numbers."""
    ordered: bool
    """Whether the order of the columns means anything."""

    def column(self, position: int) -> Values: ...

    def nested(self) -> Sequence[int]:
        """The positions of the columns that may hold vectors."""


@dataclass(frozen=True)
class _Match:
    """Where a model's inputs are among some columns."""

    inputs: list[tuple[int, int | None]]
    """For each feature and then the offset, a column's position, and the element's if it holds vectors."""
    kept: dict[str, int]


class RowReader:
    """Reads rows for one model. It is safe on several threads."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._by_name = _with_names(schema)
        self._missing = MissingValues(schema.missing)
        self._features = ModelColumns(self._by_name.features, self._missing)
        offset = str(self._by_name.offset.column) if self._by_name.offset else OFFSET
        self._offset = ModelColumn(offset, self._missing, Feature(name=offset, column=offset))
        self._columns = _columns_of(self._by_name)
        self._takes_vector = takes_vector(schema)
        self._lengths = _vectors_among(set(schema.columns or self._columns) if schema.named else set())
        self._match = lru_cache(_MATCHES)(self._new_match)

    def read(self, rows: Rows, keep: tuple[Column, ...] = ()) -> tuple[Batch, dict[str, int]]:
        """The rows as the model takes them, and the name and position of each column to keep."""
        if self._takes_vector and VECTOR in rows.names:
            values = rows.column(rows.names.index(VECTOR))
            if (matrix := sparse_rows(values, self._schema, self._missing)) is not None:
                lookup = ColumnLookup(_layout(rows.names, rows.indexes, rows.named, {}))
                return Batch(matrix), _kept(lookup, keep)
        lengths = self._vector_lengths(rows)
        match = self._match(rows.names, rows.indexes, rows.named, rows.ordered, tuple(lengths.items()), keep)
        vectors = {position for position, element in match.inputs if element is not None} if lengths else ()
        parts = {at: _elements(rows.column(at), rows.names[at], lengths[at]) for at in vectors}
        columns = [rows.column(at) if element is None else parts[at][element] for at, element in match.inputs]
        offset = None
        if rule := self._by_name.offset:
            offset = margins_of(numbers_of(columns.pop(), self._offset), rule)
        return Batch(self._features.matrix(columns, rows.count), offset=offset), match.kept

    def _vector_lengths(self, rows: Rows) -> dict[int, int]:
        """The length of each column of vectors, by position. One with only nulls has the model's."""
        lengths = {}
        for position in rows.nested():
            length = _length(rows.column(position))
            length = self._lengths[rows.names[position]] if length is None else length
            if 0 < length <= limits.COLUMNS and f"{rows.names[position]}_0" not in rows.names:
                lengths[position] = length
        return lengths

    def _new_match(
        self,
        names: tuple[str, ...],
        indexes: int,
        named: bool,
        ordered: bool,
        lengths: tuple[tuple[int, int], ...],
        keep: tuple[Column, ...],
    ) -> _Match:
        # Numbers may be the very names that the model knows, such as years.
        named = named or (self._schema.named and set(self._columns) <= set(names))
        layout = _layout(names, indexes, named, dict(lengths))
        lookup, schema = ColumnLookup(layout), self._schema
        kept = _kept(lookup, keep)
        if schema.width:
            raise invalid(f"the model takes {schema.width:,} features: give them in a column {shown(VECTOR)}")
        alone = len(lengths) == 1 and len({*names} - {*kept, names[lengths[0][0]]}) == 0
        if named and (schema.named or not (ordered or alone) or set(self._columns) <= set(names)):
            schema = self._by_name
            here = lookup.counterparts(schema)
            if absent := [column for column in self._columns if column not in here]:
                raise JobError(
                    Reason.UNKNOWN_COLUMN,
                    f"the model needs {listed(absent)}, which the rows lack: they have {listed(names)}",
                )
        roles = assign_roles(column_options(Data.model_construct()), layout, schema, list(kept))
        places: dict[str, tuple[int, int | None]] = {n: (at, None) for at, n in enumerate(layout.positions)}
        for at, length in lengths:
            places |= {name: (at, n) for n, name in enumerate(elements(layout.positions[at], length))}
        return _Match([places[name] for name in (*roles.features, *roles.by_role.values())], kept)


def input_names(schema: Schema) -> list[str]:
    """The columns in which rows can give all that a model needs."""
    return [VECTOR] if takes_vector(schema) else _columns_of(_with_names(schema))


def _columns_of(schema: Schema) -> list[str]:
    offset = [str(schema.offset.column)] if schema.offset else []
    return list(dict.fromkeys([*(feature.column for feature in schema.features), *offset]))


def _vectors_among(names: set[str]) -> Counter[str]:
    """The length of each vector that may have given some columns. `lag` beside `lag_1` was none."""
    stems = (found[1] for name in names if (found := re.fullmatch(r"(.*)_\d+", name)))
    return Counter(stem for stem in stems if f"{stem}_0" in names and stem not in names)


def _with_names(schema: Schema) -> Schema:
    """The schema, with the model's own `f0`, `f1` and so on for columns that had no names."""
    if schema.named:
        return schema
    names = {feature.column: feature.name for feature in schema.features}
    offset = schema.offset and schema.offset.replace(column=names.get(str(schema.offset.column), OFFSET))
    features = [feature.replace(column=feature.name) for feature in schema.features]
    return schema.replace(features=features, named=True, columns=None, label=None, offset=offset)


def _layout(names: Sequence[str], indexes: int, named: bool, lengths: Mapping[int, int]) -> Layout:
    positions, repeated = distinct(names)
    stored = len(positions) - indexes
    columns = (
        elements(name, lengths[at]) if at in lengths else [name] for at, name in enumerate(positions[:stored])
    )
    return Layout(
        location=_WHERE,
        positions=positions,
        columns=[name for each in columns for name in each],
        partition_keys=[],
        indexes=positions[stored:],
        vectors={positions[at]: length for at, length in lengths.items()},
        repeated=repeated,
        gaps=[],
        held_out=[],
        named=named,
        sparse=False,
    )


def _kept(lookup: ColumnLookup, keep: Sequence[Column]) -> dict[str, int]:
    for column in keep:
        if not lookup.has(column) or lookup.one(column, "keep") not in lookup.layout.positions:
            raise JobError(Reason.UNKNOWN_COLUMN, f"keep lists {shown(column)}, which the rows lack")
    return {name: lookup.layout.positions.index(name) for name in lookup.all(keep, "keep")}


def _length(values: Values) -> int | None:
    """The length of a column's first vector. It is 0 for other values, and None if there are only nulls."""
    if isinstance(values, list):
        first = next((value for value in values if not _is_null(value)), None)
        if isinstance(first, dict):  # As Spark's vectors are in a frame.
            return int(first.get("size") or len(first["values"])) if "indices" in first else 0
        return None if first is None else len(first) if isinstance(first, _SEQUENCES) else 0
    if values.null_count == len(values):
        return None
    return int(lengths_of(values).drop_null()[0].as_py()) if is_vector(values.type) else 0


def _elements(values: Values, name: str, length: int) -> Sequence[Values]:
    """One column for each element of some vectors."""
    if isinstance(values, list) and any(isinstance(value, dict) for value in values):
        values = pa.array(values, from_pandas=True)
    if not isinstance(values, list):
        return unpacked(values, name, length)
    vectors: list[Any] = [[None] * length if _is_null(value) else value for value in values]
    for vector in vectors:
        if not isinstance(vector, _SEQUENCES) or len(vector) != length:
            raise invalid(f"column {shown(name)} holds vectors of {length} values, and {shown(vector)}")
    return list(map(list, zip(*vectors, strict=True)))


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, float) and value != value)
