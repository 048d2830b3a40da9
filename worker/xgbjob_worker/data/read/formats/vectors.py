"""Unpacks a column that holds a vector in each row: lists of numbers of one length, or Spark ML's vectors."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.errors import JobError

SPARK_FIELDS = ["type", "size", "indices", "values"]
"""The fields of Spark's vectors. A dense one has only values. A sparse one has its size and indices too."""


def is_vector(stored: pa.DataType) -> bool:
    """Whether a column of this type holds vectors."""
    stored = getattr(stored, "storage_type", stored)
    if pa.types.is_struct(stored):
        fields = {field.name: field.type for field in stored}
        if list(fields) != SPARK_FIELDS:
            return False
        sized = pa.types.is_integer(fields["size"]) and is_vector(fields["indices"])
        return is_vector(fields["values"]) and (sized or fields["size"] == fields["indices"] == pa.null())
    if not pa.types.is_nested(stored) or not hasattr(stored, "value_type"):
        return False
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(stored.value_type) for is_kind in kinds)


def lengths_of(vectors: pa.Array) -> pa.Array:
    """Each row's length, or null."""
    vectors = getattr(vectors, "storage", vectors)
    if not pa.types.is_struct(vectors.type):
        return vectors.value_lengths()
    _, size, _, values = vectors.flatten()
    return size.cast(pa.int64()).fill_null(values.value_lengths().cast(pa.int64()))


def unpacked(vectors: pa.Array, name: str, length: int) -> list[pa.Array]:
    """One array for each element. What a sparse vector leaves out is 0, since Spark mixes both forms."""
    if vectors.null_count == len(vectors):
        return [pa.nulls(len(vectors))] * length
    if not is_vector(vectors.type):
        raise _unfit(name, f"vectors in another file, and {vectors.type} here")
    lengths = lengths_of(vectors)
    if others := set(lengths.unique().to_pylist()) - {length, None}:
        raise _unfit(name, f"lists of {length} and of {min(others)} values")
    vectors = getattr(vectors, "storage", vectors)
    if pa.types.is_struct(vectors.type):
        values, starts = _dense_values(vectors, name, length), np.arange(len(vectors))
    else:
        values, starts = vectors.flatten(), np.cumsum(_numpy(lengths.is_valid())) - 1
    positions = np.add.outer(np.arange(length), starts * length).ravel()
    mask = np.tile(_numpy(lengths.is_null()), length) if lengths.null_count else None
    by_element = values.take(pa.array(positions, mask=mask))
    return [by_element.slice(element * len(vectors), len(vectors)) for element in range(length)]


def _dense_values(vectors: pa.Array, name: str, length: int) -> pa.Array:
    """All elements of Spark's vectors, row after row."""
    _, size, indices, values = vectors.flatten()
    counts, sparse = _numpy(values.value_lengths().fill_null(0)), _numpy(size.is_valid())
    rows = np.repeat(np.arange(len(vectors)), counts)
    places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    indices = indices.cast(pa.list_(pa.int64())).filter(size.is_valid())
    given = _numpy(indices.flatten())
    paired = np.array_equal(_numpy(indices.value_lengths().fill_null(0)), counts[sparse])
    if not paired or not ((given >= 0) & (given < length)).all():
        raise _unfit(name, "a sparse vector whose indices do not fit its size or its values")
    places[sparse[rows]] = given
    dense = np.zeros(len(vectors) * length)
    dense[rows * length + places] = _numpy(values.flatten())
    return pa.array(dense)


def _numpy(array: pa.Array) -> NDArray[Any]:
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _unfit(name: str, holding: str) -> JobError:
    return invalid(f"column {shown(name)} holds {holding}, which cannot be learnt: add it to data.drop")
