"""`data.split`. Each row gets a key, and the rows with the highest keys are held out.

A key depends on the seed and on the row's position, query, `by` value or time: never on who read it.
"""

import json
from collections.abc import Callable, Iterable

import numpy as np

from xgbjob_api.spec.data import Split
from xgbjob_worker.data.cells import Array
from xgbjob_worker.data.conversion import Keys
from xgbjob_worker.data.dealing import scramble
from xgbjob_worker.data.scan import Scan, Spooled
from xgbjob_worker.data.spool import Spool
from xgbjob_worker.peers import Peers

EXACT_UP_TO = 100_000
"""A random split of this many rows or queries has exactly the shares asked for. Larger ones come close."""
TOP = 2**64 - 1


class Splitter:
    def __init__(self, split: Split, scan: Scan, spool: Spool, peers: Peers, key: str) -> None:
        self._split = split
        self._spool = spool
        blocks = [block for block in scan.blocks if block.dataset == "train"]
        rows = sum(t.rows for t in scan.tallies() if scan.pieces[t.piece].source.file.dataset == "train")
        self._starts = scan.starts()
        queries = len(scan.converter.queries["train"])
        self._query_values = self._highest_in_each(blocks, queries) if queries else None

        if split.time is not None:
            times = np.concatenate(
                [np.empty(0, np.uint64), *(self._keys(b, spool.get(b.keys)) for b in blocks)]
            )
            times.sort()
            self._bounds = _select(times, self._places(rows), lambda n, v: peers.gather(f"{key}/{n}", v))
        elif split.by is None and 0 < (units := queries or rows) <= EXACT_UP_TO:
            keys = np.append(np.sort(scramble(np.arange(units), split.seed)), np.uint64(TOP))
            self._bounds = [int(keys[place]) for place in self._places(units)]
        else:
            self._bounds = [min(TOP, place) for place in self._places(2**64)]

    def parts(self, block: Spooled, keys: Keys) -> Iterable[tuple[str, Array]]:
        """Each data set with its rows of the block."""
        ranked = self._keys(block, keys)
        validation, test = (ranked >= np.uint64(bound) for bound in self._bounds)
        yield "train", np.flatnonzero(~validation)
        if self._split.validation:
            yield "validation", np.flatnonzero(validation & ~test if self._split.test else validation)
        if self._split.test:
            yield "test", np.flatnonzero(test)

    def _places(self, count: int) -> list[int]:
        """Where validation and test start, among `count` in order. A share gets at least one."""
        validation, test = (
            max(1, round(s * count)) if s else 0 for s in (self._split.validation, self._split.test)
        )
        return [max(0, count - validation - test), max(0, count - test)]

    def _keys(self, block: Spooled, keys: Keys) -> Array:
        if keys.value is None:
            start = self._starts[block.piece, block.block]
            return scramble(
                keys.position.astype(np.int64) + start if keys.qid is None else keys.qid, self._split.seed
            )
        values = _sortable(keys.value) if self._query_values is None else self._query_values[keys.qid]
        return values if self._split.by is None else scramble(values, self._split.seed)

    def _highest_in_each(self, blocks: list[Spooled], queries: int) -> Array:
        highest = np.zeros(queries, np.uint64)
        for block in blocks:
            keys = self._spool.get(block.keys)
            if keys.value is not None:
                np.maximum.at(highest, keys.qid, _sortable(keys.value))
        return highest


def _sortable(values: Array) -> Array:
    """Integers in the same order as these floats."""
    bits = np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
    return np.where(bits >> np.uint64(63), ~bits, bits | np.uint64(1 << 63))


def _select(mine: Array, places: list[int], gather: Callable[[int, bytes], list[bytes]]) -> list[int]:
    """The keys at these places among all ranks' sorted keys, found a byte at a time from counts alone."""
    found = [0] * len(places)
    for shift in range(56, -1, -8):
        candidates = np.array([[key + (byte << shift) for byte in range(256)] for key in found], np.uint64)
        answers = gather(shift, json.dumps(np.searchsorted(mine, candidates).tolist()).encode())
        below = np.sum([json.loads(answer) for answer in answers], axis=0)
        found = [
            int(keys[counts <= place][-1])
            for keys, counts, place in zip(candidates, below, places, strict=True)
        ]
    return found
