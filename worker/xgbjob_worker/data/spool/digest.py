"""Digests a job's rows as XGBoost gets them, in a way that depends on neither the files nor the ranks.

Each row is hashed with its position in the input, and the hashes are added up. So ranks can digest their own
rows in any order. It tells one table from another, and is no defence against forgery.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.hashing import splitmix64

MODULUS = 2**64
_FEATURES, _POSITIONS, _LABELS, _UPPER_BOUNDS, _WEIGHTS, _QUERIES, _OFFSETS = range(1, 8)
"""Seeds. Checkpoints are found by this digest, so nothing here may change its value."""


def row_hashes(batch: Batch, positions: NDArray[Any]) -> NDArray[np.uint64]:
    """One hash for each row. Those of a data set add up, modulo `MODULUS`, to its digest."""
    features = batch.features
    if isinstance(features, np.ndarray):
        hashes = _bits(features) @ (splitmix64(np.arange(features.shape[1]), _FEATURES) | np.uint64(1))
    else:
        cells = splitmix64(
            _bits(features.data) | features.indices.astype(np.uint64) << np.uint64(32), _FEATURES
        )
        hashes = np.diff(np.cumsum(np.insert(cells, 0, 0))[features.indptr])
    for values, seed in (
        (batch.label, _LABELS),
        (batch.label_upper, _UPPER_BOUNDS),
        (batch.weight, _WEIGHTS),
        (batch.offset, _OFFSETS),
    ):
        if values is not None:
            hashes += splitmix64(_bits(values), seed)
    if batch.qid is not None:
        hashes += splitmix64(batch.qid, _QUERIES)
    return splitmix64(hashes + splitmix64(positions, _POSITIONS), _FEATURES)


def digest_of(hash_sums: Iterable[int]) -> int:
    """A data set's digest, from sums of its rows' hashes."""
    return sum(hash_sums) % MODULUS


def truth_digest(batches: Iterable[Batch]) -> int:
    """Digests which rows these are, with their labels and weights. The ranks' add up, modulo `MODULUS`."""
    bare = (
        Batch(np.empty((len(batch), 0)), batch.label, batch.label_upper, batch.weight, number=batch.number)
        for batch in batches
    )
    return digest_of(int(row_hashes(batch, np.asarray(batch.number)).sum()) for batch in bare)


def _bits(values: NDArray[Any]) -> NDArray[np.uint64]:
    """The values' bits as float32. A NaN has many forms, so each becomes -inf, which no row may hold."""
    plain: NDArray[np.float32] = np.fmax(values, np.float32(-np.inf), dtype=np.float32)
    return plain.view(np.uint32).astype(np.uint64)
