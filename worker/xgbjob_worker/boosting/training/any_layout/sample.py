"""Picks rows by their global numbers, and gathers them from all ranks in the order of the input."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from xgbjob_worker.data import Batch
from xgbjob_worker.data.hashing import splitmix64
from xgbjob_worker.rank.collective import allgather

SAMPLE_ROWS = 200_000
"""How many rows the bins and the intercept are derived from. Up to here, they are XGBoost's own."""
_SEED = 0x5A3B1E


def picked(keys: NDArray[Any] | None, share: float) -> NDArray[np.intp]:
    """The positions of the keys that lie in a fixed, random `share` of all keys."""
    assert keys is not None
    if share >= 1:
        return np.arange(len(keys))
    return np.flatnonzero(splitmix64(keys, _SEED) < np.uint64(share * 2**64))


@dataclass(frozen=True)
class SampledRows:
    """What goes with some rows beside their features. A vector that the job lacks is empty."""

    number: NDArray[np.int64]
    qid: NDArray[np.int64]
    weight: NDArray[np.float32]

    @classmethod
    def of(cls, batch: Batch, rows: NDArray[np.intp]) -> Self:
        def taken(vector: NDArray[Any] | None, kind: type[np.generic]) -> NDArray[Any]:
            return np.empty(0, kind) if vector is None else vector[rows].astype(kind, copy=False)

        return cls(taken(batch.number, np.int64), taken(batch.qid, np.int64), taken(batch.weight, np.float32))

    @classmethod
    def gather(cls, parts: Sequence[Self]) -> Self:
        """Joins the parts of all ranks, in rank order. Collective."""
        vectors = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        return cls(*(allgather(np.concatenate(vector)) for vector in vectors))

    def order(self) -> NDArray[np.intp]:
        """The order in which one process would hold these rows."""
        return (
            np.lexsort((self.number, self.qid)) if self.qid.size else np.argsort(self.number, kind="stable")
        )
