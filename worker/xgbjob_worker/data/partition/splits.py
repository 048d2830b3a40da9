"""Holds rows out for `data.split`.

The rows are cut in the order of their keys: first the folds or the training rows, then validation, then test.
The folds divide the training rows once those are settled, so they move no row to another data set.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xgbjob_worker.data.hashing import splitmix64
from xgbjob_worker.data.partition.blocks import even_blocks
from xgbjob_worker.data.partition.row_order import END, TOP, Cut, Keys, RowOrder, cut_at, time_of
from xgbjob_worker.data.partition.strata import cuts_by_class
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.types import SplitKeys, earlier_time
from xgbjob_worker.data.values.cells import Array

EXACT_UP_TO = 100_000
"""A random split of this many rows or queries has exactly the fractions asked for. Larger ones come close."""


@dataclass(frozen=True)
class Division:
    """Where the rows of one block go."""

    rows: dict[str, Array]
    """The positions of each data set's rows. Those in a gap are in none."""
    fold: Array | None = None
    """`Batch.fold` of the training rows."""
    learners: Array | None = None


class Splitter:
    """Divides the rows of `data.train` into data sets and folds, alike on every rank."""

    def __init__(self, order: RowOrder, schema: Schema) -> None:
        self._order = order
        self._split = split = order.split
        self._by_class = cuts_by_class(order, schema.classes) if split.stratify else None
        self._folds: list[Cut] = []
        """Where each block of the training rows starts, but for the first."""
        self._validation = self._test = END
        if self._by_class is not None:
            return
        if split.time is not None:
            self._hold_out(self._find_times() if split.validation or split.test else [END, END])
        elif split.by is not None:
            self._hold_out([(min(TOP, place), 0) for place in self._places(2**64)])
        else:
            *self._folds, validation, test = self._random_cuts()
            self._hold_out([validation, test])
        if split.folds and (split.time is not None or split.by is not None):
            self._folds = even_blocks(order, self._before_gap(self._validation))

    def divide(self, block: SplitKeys) -> Division:
        """Divides one block, which is as `RowOrder.blocks` gives them."""
        keys, split = self._order.keys(block), self._split
        if self._by_class is None:
            trains = ~keys.past(self._before_gap(self._validation))
            validates = keys.past(self._validation) & ~keys.past(self._before_gap(self._test))
            tests = keys.past(self._test)
            section = keys.passed(self._folds) if split.folds else None
        else:
            assert block.label is not None
            classes, folds = block.label.astype(np.intp), split.folds or 1
            section = np.sum([keys.ranked > cuts[classes] for cuts in self._by_class.T], axis=0)
            trains, validates, tests = section < folds, section == folds, section > folds
        masks = {"train": trains, "validation": validates, "test": tests}
        rows = {name: np.flatnonzero(mask) for name, mask in masks.items() if getattr(split, name, True)}
        if section is None or not split.folds:
            return Division(rows)
        return Division(rows, *self._folds_of(section[trains], keys.at(trains), split.folds))

    def _folds_of(self, section: Array, keys: Keys, folds: int) -> tuple[Array, Array]:
        """The `fold` and the `learners` of training rows, from the block that each is in."""
        every = (1 << folds) - 1
        if self._split.time is None:
            return section.astype(np.int8), (every ^ (1 << section)).astype(np.uint32)
        first = keys.passed([self._before_gap(cut) for cut in self._folds])
        return (section - 1).astype(np.int8), (every >> first << first).astype(np.uint32)

    def _hold_out(self, cuts: Sequence[Cut]) -> None:
        """Takes the cuts before validation and test. One that is not asked for starts where it ends."""
        self._test = cuts[1] if self._split.test else END
        self._validation = cuts[0] if self._split.validation else self._test

    def _before_gap(self, cut: Cut) -> Cut:
        """Where the rows that precede held-out ones end."""
        gap = self._split.gap_length
        return cut_at(*earlier_time(*time_of(cut), gap)) if gap and cut != END else cut

    def _places(self, count: int) -> list[int]:
        """Where validation and test start, among `count` in order.

        Each that is asked for gets at least one.
        """
        validation, test = (
            max(1, round(s * count)) if s else 0 for s in (self._split.validation, self._split.test)
        )
        return [max(0, count - validation - test), max(0, count - test)]

    def _random_cuts(self) -> list[Cut]:
        """The cuts between the folds, and those before validation and test, for single rows or queries."""
        units, folds = self._order.queries or self._order.rows, self._split.folds or 1
        exact = 0 < units <= EXACT_UP_TO
        held = self._places(units if exact else 2**64)
        places = [*(held[0] * fold // folds for fold in range(1, folds)), *held]
        if not exact:
            return [(min(TOP, place), 0) for place in places]
        keys = np.append(np.sort(splitmix64(np.arange(units), self._split.seed)), np.uint64(TOP))
        return [(int(keys[place]), 0) for place in places]

    def _find_times(self) -> list[Cut]:
        """The keys at which validation and test start, among all ranks' rows."""
        order, none = self._order, np.empty(0, np.uint64)
        places = self._places(order.rows)
        times = np.concatenate([none, *(keys.ranked for _, keys in order)])
        times.sort()
        bounds = _select([times] * len(places), places, order, "")
        tied = [
            np.sort(np.concatenate([none, *(keys.rest[keys.ranked == bound] for _, keys in order)]))
            for bound in map(np.uint64, bounds)
        ]
        mine = [*np.searchsorted(times, np.array(bounds, np.uint64)), any(map(np.any, tied))]
        *earlier, finer = order.total("ties", np.array(mine, np.int64)).tolist()
        within = [place - count for place, count in zip(places, earlier, strict=True)]
        return list(zip(bounds, _select(tied, within, order, "rest/") if finer else [0, 0], strict=True))


def _select(mine: list[Array], places: list[int], order: RowOrder, step: str) -> list[int]:
    """The key at each place among all ranks' sorted keys, found a byte at a time from counts alone."""
    found = [0] * len(places)
    for shift in range(56, -1, -8):
        candidates = np.array([[key + (byte << shift) for byte in range(256)] for key in found], np.uint64)
        own = [np.searchsorted(keys, some) for keys, some in zip(mine, candidates, strict=True)]
        below = order.total(f"{step}{shift}", np.array(own))
        found = [
            int(keys[counts <= place][-1])
            for keys, counts, place in zip(candidates, below, places, strict=True)
        ]
    return found
