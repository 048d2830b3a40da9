"""Sums and samples over the rows of all ranks, in which an error on one rank is an error on all.

A rank that left a finding alone would take its peers' next collective call for another.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.data import Batch
from xgbjob_worker.data.hashing import splitmix64
from xgbjob_worker.data.values import Array
from xgbjob_worker.errors import gist
from xgbjob_worker.rank.collective import allgather, allreduce_sum, exchange, on_any_rank
from xgbjob_worker.rank.tracker_client import Interrupted

log = logging.getLogger(__name__)

T = TypeVar("T")
OfBatch = Callable[[Batch, Array], Any]
"""Takes a batch and its margins."""

_SEED = 0xF1AD1265


class UnavailableError(Exception):
    """A finding cannot be made. All ranks raise it at the same point."""


def locally(work: Callable[[], T]) -> T:
    """Does work that makes no collective call, and then agrees with the other ranks on whether it failed."""
    results, cause = [], None
    try:
        results.append(work())
    except Interrupted:
        raise
    except Exception as error:
        log.debug("A finding has failed on this rank", exc_info=True)
        cause = gist(error) or type(error).__name__
    if on_any_rank(not results):
        raise UnavailableError(next(filter(None, exchange(cause))))
    return results[0]


def total(rows: HeldOut, shape: int | tuple[int, ...], part: OfBatch) -> Array:
    """The sum of `part` over the batches of all ranks."""

    def mine() -> Array:
        sums = np.zeros(shape)
        for batch, margins in rows:
            sums += part(batch, margins)
        return sums

    return allreduce_sum(locally(mine))


def sample(rows: HeldOut, size: int, width: int, columns: OfBatch, among: OfBatch | None = None) -> Array:
    """The `width` vectors of `columns`, for about `size` of the rows, or for all if there are no more.

    Every rank gets them, as float64 in the order of the input. `among` says which rows may be picked.
    """
    (count,) = total(rows, 1, lambda b, margins: np.count_nonzero(among(b, margins)) if among else len(b))

    def mine() -> tuple[Array, Array]:
        numbers, values = [np.empty(0, np.int64)], [np.empty((0, width), np.float32)]
        for batch, margins in rows:
            places = picked(batch, size / max(count, 1))
            places = places[among(batch, margins)[places]] if among else places
            if len(places):
                few = batch[places]
                numbers.append(np.asarray(few.number))
                values.append(np.column_stack(columns(few, margins[places])))
        return np.concatenate(numbers), np.concatenate(values, dtype=np.float32).ravel()

    numbers, values = map(allgather, locally(mine))
    return values.reshape(-1, width)[np.argsort(numbers)].T.astype(np.float64)


def picked(batch: Batch, share: float) -> Array:
    """The positions of the batch's rows that lie in a fixed, random `share` of the input."""
    return np.arange(len(batch)) if share >= 1 else np.flatnonzero(lots(batch) < np.uint64(share * 2**64))


def lots(batch: Batch) -> Array:
    """A random uint64 for each row, which goes by its place in the input."""
    assert batch.number is not None
    return splitmix64(batch.number, _SEED)


def weights(batch: Batch) -> Array:
    return np.ones(len(batch)) if batch.weight is None else batch.weight.astype(np.float64)


def sums_by(bins: Array, count: int, *values: Array | None) -> Array:
    """A row of sums by bin for each of `values`. None counts the rows."""
    return np.array([np.bincount(bins, each, count) for each in values], np.float64)


def quantiles(values: Array, weight: Array, shares: Sequence[float] | Array) -> Array:
    """For each share, the lowest value at or below which it lies."""
    return np.asarray(np.quantile(values, shares, weights=weight, method="inverted_cdf"))
