"""Holds rows out for `data.split`.

Each row gets a key, and the rows with the highest keys are held out. A key depends on the seed and on the
row's position, query, `by` value or time: never on who read it.
"""

import json
from collections.abc import Callable, Iterable

import numpy as np

from xgbjob_api.spec.data import Split
from xgbjob_worker.data.hashing import splitmix64
from xgbjob_worker.data.types import SplitKeys
from xgbjob_worker.data.values.cells import Array

EXACT_UP_TO = 100_000
"""A random split of this many rows or queries has exactly the fractions asked for. Larger ones come close."""
TOP = 2**64 - 1
ODD = 0x9E3779B97F4A7C15

Gather = Callable[[str, bytes], list[bytes]]


class Splitter:
    """Divides the rows of `data.train` into train, validation and test, alike on every rank."""

    def __init__(
        self,
        split: Split,
        own_keys: Callable[[], Iterable[SplitKeys]],
        rows: int,
        queries: int,
        gather: Gather,
    ) -> None:
        """`rows` and `queries` count the whole job's. `own_keys` reads this rank's keys, block by block."""
        self._split = split
        self._own_keys = own_keys
        self._query_keys = self._highest_in_each(queries) if queries else None
        self._rests = [0, 0]

        if split.time is not None:
            self._find_times(self._places(rows), gather)
        elif split.by is None and 0 < (units := queries or rows) <= EXACT_UP_TO:
            keys = np.append(np.sort(splitmix64(np.arange(units), split.seed)), np.uint64(TOP))
            self._bounds = [int(keys[place]) for place in self._places(units)]
        else:
            self._bounds = [min(TOP, place) for place in self._places(2**64)]

    def parts(self, keys: SplitKeys) -> Iterable[tuple[str, Array]]:
        """Each data set with its rows of one block. The keys must have been `shifted`."""
        ranked, rest = self._keys(keys)
        validation, test = (
            (ranked > np.uint64(bound)) | ((ranked == np.uint64(bound)) & (rest >= np.uint64(low)))
            for bound, low in zip(self._bounds, self._rests, strict=True)
        )
        yield "train", np.flatnonzero(~validation)
        if self._split.validation:
            yield "validation", np.flatnonzero(validation & ~test if self._split.test else validation)
        if self._split.test:
            yield "test", np.flatnonzero(test)

    def _places(self, count: int) -> list[int]:
        """Where validation and test start, among `count` in order.

        Each that is asked for gets at least one.
        """
        validation, test = (
            max(1, round(s * count)) if s else 0 for s in (self._split.validation, self._split.test)
        )
        return [max(0, count - validation - test), max(0, count - test)]

    def _keys(self, keys: SplitKeys) -> tuple[Array, Array]:
        """Each row's key, and what orders the rows with the same one."""
        if keys.value is None:
            units = keys.position if keys.qid is None else keys.qid
            return splitmix64(units, self._split.seed), _zeros(len(units))
        values, rest = _sortable(keys.value), _rest(keys)
        if self._query_keys is not None:
            values, rest = (highest[keys.qid] for highest in self._query_keys)
        if self._split.by is None:
            return values, rest
        return splitmix64(values + rest * np.uint64(ODD), self._split.seed), _zeros(len(values))

    def _find_times(self, places: list[int], gather: Gather) -> None:
        """Sets the bounds to the keys at these places among all ranks' rows."""

        def each() -> Iterable[tuple[Array, Array]]:
            return map(self._keys, self._own_keys())

        times = np.concatenate([np.empty(0, np.uint64), *(values for values, _ in each())])
        times.sort()
        self._bounds = _select([times] * len(places), places, gather)
        tied = [
            np.sort(np.concatenate([np.empty(0, np.uint64), *(rest[own == bound] for own, rest in each())]))
            for bound in map(np.uint64, self._bounds)
        ]
        mine = [
            *np.searchsorted(times, np.array(self._bounds, np.uint64)).tolist(),
            int(any(map(np.any, tied))),
        ]
        *earlier, finer = np.sum(list(map(json.loads, gather("ties", json.dumps(mine).encode()))), axis=0)
        if finer:
            within = [place - int(count) for place, count in zip(places, earlier, strict=True)]
            self._rests = _select(tied, within, lambda n, told: gather(f"rest/{n}", told))

    def _highest_in_each(self, queries: int) -> tuple[Array, Array]:
        """The highest key in each query, by which all of its rows go."""
        highest, rests = np.zeros((2, queries), np.uint64)
        for keys in self._own_keys():
            if keys.qid is not None and keys.value is not None:
                np.maximum.at(highest, keys.qid, _sortable(keys.value))
        for keys in self._own_keys():
            if keys.qid is not None and keys.value is not None and keys.rest is not None:
                tied = _sortable(keys.value) == highest[keys.qid]
                np.maximum.at(rests, keys.qid[tied], keys.rest[tied])
        return highest, rests


def _zeros(count: int) -> Array:
    return np.broadcast_to(np.uint64(0), count)


def _rest(keys: SplitKeys) -> Array:
    return _zeros(len(keys.position)) if keys.rest is None else keys.rest


def _sortable(values: Array) -> Array:
    """Integers in the same order as these floats."""
    bits = np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
    return np.where(bits >> np.uint64(63), ~bits, bits | np.uint64(1 << 63))


def _select(mine: list[Array], places: list[int], gather: Gather) -> list[int]:
    """The key at each place among all ranks' sorted keys, found a byte at a time from counts alone."""
    found = [0] * len(places)
    for shift in range(56, -1, -8):
        candidates = np.array([[key + (byte << shift) for byte in range(256)] for key in found], np.uint64)
        own = [np.searchsorted(keys, some).tolist() for keys, some in zip(mine, candidates, strict=True)]
        answers = gather(str(shift), json.dumps(own).encode())
        below = np.sum([json.loads(answer) for answer in answers], axis=0)
        found = [
            int(keys[counts <= place][-1])
            for keys, counts, place in zip(candidates, below, places, strict=True)
        ]
    return found
