"""Turns the (index, value) pairs of the sparse formats into a CSR matrix."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from xgbjob_worker.data import limits
from xgbjob_worker.data.errors import invalid, too_large
from xgbjob_worker.data.values.cells import Array


def sparse_matrix(values: Array, indices: Array, lengths: Array, width: int = 0) -> Any:
    """Builds a CSR matrix from rows of the given `lengths`.

    Indices stay as they are written, as in XGBoost: a file that counts from 1 has an empty column 0.
    """
    width = max(width, int(indices.max(initial=0)) + 1)
    if width > limits.SPARSE_COLUMNS:
        raise too_large(f"it has feature {width - 1:,}, and the limit is {limits.SPARSE_COLUMNS:,} columns")
    if indices.min(initial=0) < 0:
        raise invalid(f"it has the negative feature index {indices.min()}")
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    with np.errstate(over="ignore"):
        matrix = csr_matrix(
            (values.astype(np.float32), indices.astype(np.int32), offsets), (len(lengths), width)
        )
    matrix.sort_indices()
    if not matrix.has_canonical_format:
        raise invalid("a row gives the same feature twice")
    return matrix
