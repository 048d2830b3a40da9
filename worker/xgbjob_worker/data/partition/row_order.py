"""Puts rows in the order in which a split cuts them.

A row's key depends on the seed and on its position, query, `by` value or time: never on who read it.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xgbjob_api.spec.data import Split
from xgbjob_worker.data.hashing import splitmix64
from xgbjob_worker.data.types import SplitKeys
from xgbjob_worker.data.values.cells import Array
from xgbjob_worker.peers import Peers

TOP = 2**64 - 1
ODD = 0x9E3779B97F4A7C15
_SIGN = np.uint64(1 << 63)

Cut = tuple[int, int]
"""A key, as its `ranked` and its `rest`. The rows with this key and all higher ones lie past the cut."""
END: Cut = (TOP, TOP)
"""No row lies past it."""


class Keys(NamedTuple):
    """The keys of some rows, as two arrays of uint64."""

    ranked: Array
    rest: Array
    """Orders the rows that have the same `ranked`."""

    def at(self, rows: Array) -> "Keys":
        return Keys(self.ranked[rows], self.rest[rows])

    def past(self, cut: Cut) -> Array:
        """Which rows lie past a cut."""
        ranked, rest = map(np.uint64, cut)
        return np.asarray((self.ranked > ranked) | ((self.ranked == ranked) & (self.rest >= rest)))

    def passed(self, cuts: Sequence[Cut]) -> Array:
        """How many of these ascending cuts each row lies past."""
        bounds = Keys(*np.array(cuts, np.uint64).reshape(-1, 2).T)
        if bounds.rest.any():
            return np.searchsorted(bounds._joined(), self._joined(), "right")
        return np.searchsorted(bounds.ranked, self.ranked, "right")

    def lowest(self, count: int) -> list[Cut]:
        """So many of the lowest distinct keys."""
        keys, found = self, list[Cut]()
        while len(keys.ranked) and len(found) < count:
            tied = keys.ranked == (ranked := keys.ranked.min())
            found.append((int(ranked), int(rest := keys.rest[tied].min())))
            keys = keys.at(~tied | (keys.rest != rest))
        return found

    def _joined(self) -> Array:
        """Each key as 16 bytes, which sort as the keys do."""
        return np.column_stack(self).astype(">u8").view("S16").ravel()


class RowOrder:
    """This rank's rows of `data.train`, with their keys, and the way to ask the other ranks about theirs."""

    def __init__(
        self,
        split: Split,
        blocks: Callable[[], Iterable[SplitKeys]],
        rows: int,
        queries: int,
        peers: Peers,
        key: str,
    ) -> None:
        """`rows` and `queries` count the whole job's. `blocks` reads this rank's, `shifted` and encoded."""
        self.split = split
        self.rows = rows
        self.queries = queries
        self.world = peers.world
        self.blocks = blocks
        self._peers = peers
        self._key = key
        self._query_keys = self._highest_in_each(queries) if queries else None

    def __iter__(self) -> Iterator[tuple[SplitKeys, Keys]]:
        return ((block, self.keys(block)) for block in self.blocks())

    def keys(self, block: SplitKeys) -> Keys:
        if block.value is None:
            units = block.position if block.qid is None else block.qid
            return Keys(splitmix64(units, self.split.seed), _zeros(len(units)))
        keys = values_of(block) if self._query_keys is None else self._query_keys.at(_qid(block))
        if self.split.by is None:
            return keys
        mixed = splitmix64(keys.ranked + keys.rest * np.uint64(ODD), self.split.seed)
        return Keys(mixed, _zeros(len(mixed)))

    def gather(self, step: str, mine: Any) -> list[Any]:
        """Exchanges something that JSON holds with all ranks. Each `step` is used once."""
        return list(map(json.loads, self._peers.gather(f"{self._key}/{step}", json.dumps(mine).encode())))

    def total(self, step: str, counts: Array) -> Array:
        """Adds up all ranks' counts."""
        return np.array(self.gather(step, counts.tolist()), np.int64).sum(axis=0)

    def _highest_in_each(self, queries: int) -> Keys:
        """The highest key in each query, by which all of its rows go."""
        highest, rests = np.zeros((2, queries), np.uint64)
        for block in self.blocks():
            if block.value is not None:
                np.maximum.at(highest, _qid(block), _sortable(block.value))
        for block in self.blocks():
            if block.value is not None and block.rest is not None:
                tied = _sortable(block.value) == highest[_qid(block)]
                np.maximum.at(rests, _qid(block)[tied], block.rest[tied])
        return Keys(highest, rests)


def values_of(block: SplitKeys) -> Keys:
    """Keys in the order of the rows' own times or `by` values."""
    assert block.value is not None
    return Keys(_sortable(block.value), _zeros(len(block.value)) if block.rest is None else block.rest)


def time_of(cut: Cut) -> tuple[float, int]:
    """The `value` and the `rest` of the time that has this key."""
    ranked = np.uint64(cut[0])
    return float((ranked ^ _SIGN if ranked & _SIGN else ~ranked).view(np.float64)), cut[1]


def cut_at(value: float, rest: int) -> Cut:
    """The key of a time."""
    return int(_sortable(np.array([value]))[0]), rest


def _qid(block: SplitKeys) -> Array:
    assert block.qid is not None
    return block.qid


def _zeros(count: int) -> Array:
    return np.broadcast_to(np.uint64(0), count)


def _sortable(values: Array) -> Array:
    """Integers in the same order as these floats."""
    bits = np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
    return np.where(bits >> np.uint64(63), ~bits, bits | _SIGN)
