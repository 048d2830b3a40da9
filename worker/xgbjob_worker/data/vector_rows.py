"""Reads rows in memory that give all their features in one column, as a row of libsvm does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.read import is_vector
from xgbjob_worker.data.read.formats.sparse import sparse_matrix
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.types import Values, check_sparse
from xgbjob_worker.data.values.missing import MissingValues

VECTOR = "features"
"""That column. A row holds a list of all values, or a map from positions to those that are not missing."""


def takes_vector(schema: Schema) -> bool:
    """Whether a model's inputs are all unnamed numbers."""
    return not (schema.named or schema.offset) and all(f.type == "number" for f in schema.features)


def sparse_rows(values: Values, schema: Schema, missing: MissingValues) -> Any:
    """The rows as a CSR matrix. None for the vectors of Arrow or Spark, which are read as a file's are."""
    if not isinstance(values, list):
        if is_vector(values.type) and not schema.width:
            return None
        values = values.to_pylist(maps_as_pydicts="strict") if pa.types.is_nested(values.type) else []
    if not values or any(isinstance(row, Mapping) and "indices" in row for row in values):
        return None
    rows = [_entries(row, schema.num_features) for row in values]
    indices, numbers = map(np.concatenate, zip(*rows, strict=True))
    matrix = sparse_matrix(numbers, indices, np.array([len(row) for row, _ in rows]), schema.num_features)
    check_sparse(matrix, missing)
    matrix.resize((len(rows), schema.num_features))
    return matrix


def _entries(row: Any, width: int) -> tuple[Any, Any]:
    """One row's positions, and its values with NaN for null."""
    try:
        if isinstance(row, Mapping):
            indices = np.array([int(str(key)) for key in row], np.int64)
            numbers = np.array(list(row.values()), np.float64)
        else:
            indices, numbers = np.arange(width), np.array(row, np.float64)
        if numbers.shape == indices.shape:
            return indices, numbers
    except (OverflowError, TypeError, ValueError):
        pass
    raise invalid(
        f"column {shown(VECTOR)} holds {shown(row)}: "
        f"give a list of {width:,} numbers, or a map from positions to numbers"
    )
