"""Finds what no sample may miss of each column: its extremes, and its distinct values if they are few."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from xgbjob_worker.rank.collective import allgather, allreduce_max, allreduce_sum

_SCRAMBLE = np.uint32(0x9E3779B1)
_UNSCRAMBLE = np.uint32(pow(int(_SCRAMBLE), -1, 2**32))
_HALF = np.uint64(32)


class ColumnValues:
    """Each column's count, extremes and distinct values, in whatever order and parts its rows come.

    Of more than `limit` distinct values it keeps `limit + 1`: those whose scrambled bits are lowest. A value
    is held as a key, with its column in the upper half and those bits in the lower.
    """

    def __init__(self, columns: int, limit: int) -> None:
        self.present = np.zeros(columns, np.int64)
        """How many rows have a value."""
        self.low = np.full(columns, np.inf, np.float32)
        self.high = np.full(columns, -np.inf, np.float32)
        self._limit = limit
        self._keys = np.empty(0, np.uint64)
        self._unmerged: list[NDArray[np.uint64]] = []
        self._ceilings = np.full(columns, 2**32 - 1, np.uint32)
        """The highest scrambled bits that can still be kept."""

    @classmethod
    def of_all_ranks(cls, batches: Iterable[Any], columns: int, limit: int) -> Self:
        """Goes through this rank's dense or CSR features, and adds what the others found. Collective."""
        values = cls(columns, limit)
        for features in batches:
            values._add(features)
        values._merge()
        values.present = allreduce_sum(values.present)
        lows, values.high = allreduce_max(np.array([-values.low, values.high]))
        values.low, values._keys = -lows, allgather(values._keys)
        values._merge()
        return values

    def distinct(self) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """The column of each value that is kept, in order, and those values, in no order within a column."""
        return (self._keys >> _HALF).astype(np.intp), (self._keys.astype(np.uint32) * _UNSCRAMBLE).view(
            np.float32
        )

    def _add(self, features: Any) -> None:
        columns, bits = self._dense(features) if isinstance(features, np.ndarray) else self._sparse(features)
        self._unmerged.append(columns.astype(np.uint64) << _HALF | bits)
        if sum(map(len, self._unmerged)) > max(len(self._keys), len(self.present)):
            self._merge()

    def _dense(self, features: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[np.uint32]]:
        cells = np.ascontiguousarray(features.T)
        self.present += len(features) - np.count_nonzero(np.isnan(cells), axis=1)
        self.low = np.fmin(self.low, np.fmin.reduce(cells, axis=1))
        self.high = np.fmax(self.high, np.fmax.reduce(cells, axis=1))
        absent = np.float32(-np.inf)  # No row may hold it, and unlike NaN it has one form.
        bits = _scrambled(np.fmax(cells, absent))
        bits.sort()
        new = (bits <= self._ceilings[:, None]) & (bits != _scrambled(np.array([absent])))
        new[:, 1:] &= bits[:, 1:] != bits[:, :-1]
        places = np.flatnonzero(new)
        return places // len(features), bits.ravel()[places]

    def _sparse(self, features: Any) -> tuple[NDArray[Any], NDArray[np.uint32]]:
        there = ~np.isnan(features.data)
        columns, cells = features.indices[there], features.data[there].astype(np.float32, copy=False)
        self.present += np.bincount(columns, minlength=len(self.present))
        np.minimum.at(self.low, columns, cells)
        np.maximum.at(self.high, columns, cells)
        bits = _scrambled(cells)
        new = bits <= self._ceilings[columns]
        return columns[new], bits[new]

    def _merge(self) -> None:
        keys = np.concatenate([self._keys, *self._unmerged])
        keys.sort()
        keys = keys[np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)]]
        columns = (keys >> _HALF).astype(np.intp)
        places = places_within(columns)
        last = places == self._limit
        self._ceilings[columns[last]] = keys[last].astype(np.uint32)
        self._keys, self._unmerged = keys[places <= self._limit], []


def places_within(columns: NDArray[Any]) -> NDArray[np.intp]:
    """Each entry's place among those of its column, given their columns in order."""
    counts = np.bincount(columns)
    places: NDArray[np.intp] = np.arange(len(columns)) - (np.cumsum(counts) - counts)[columns]
    return places


def _scrambled(cells: NDArray[np.float32]) -> NDArray[np.uint32]:
    bits: NDArray[np.uint32] = (cells + np.float32(0)).view(np.uint32)  # Adding makes -0 a plain 0.
    bits *= _SCRAMBLE
    return bits
