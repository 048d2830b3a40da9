"""Tells a column of text that is nearly unique, such as e-mail addresses, without keeping its values.

A rank counts the rows of the values with the lowest hashes. Those that are lowest over all ranks are among
each rank's own lowest, so the merged sample is the one that a single rank would have drawn.
"""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import compress
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np
from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_worker.data.hashing import scramble
from xgbjob_worker.data.values import literals
from xgbjob_worker.data.values.cells import TextCells

SAMPLED = 2048
ENOUGH_VALUES = 32
ONCE = 0.8
"""The share of the values that must be in one row only."""
DISTINCT = 0.25
"""The least number of values for each filled row. The rest may be a placeholder, such as `unknown`."""
MOSTLY_DISTINCT = 0.7
"""With so many values for each filled row, it does not matter how many of them repeat."""
_GAPS = literals.MISSING | {None}


class Sample(Record):
    rows: int = 0
    """All that are filled."""
    counts: dict[int, int] = Field(default_factory=dict)
    """The rows of each sampled value, by its hash."""


class Spread(NamedTuple):
    """A column's filled rows, its distinct values, and how many of those are in one row only."""

    rows: int
    values: float
    singles: float

    @classmethod
    def of(cls, samples: Iterable[Sample]) -> Self:
        """Exact up to `SAMPLED` values, and otherwise within a few percent."""
        rows, counts = 0, Counter[int]()
        for sample in samples:
            rows += sample.rows
            counts.update(sample.counts)
        lowest = _lowest(counts)
        scale = 2**64 / max(lowest) if len(lowest) == SAMPLED else 1
        return cls(rows, scale * len(lowest), scale * sum(count == 1 for count in lowest.values()))

    @property
    def nearly_unique(self) -> bool:
        enough = self.values >= max(ENOUGH_VALUES, DISTINCT * self.rows)
        return enough and (self.singles >= ONCE * self.values or self.values >= MOSTLY_DISTINCT * self.rows)


class Sampler:
    """Several threads may add at once."""

    def __init__(self) -> None:
        self._rows = 0
        self._counts = Counter[int]()
        self._highest = 2**64 - 1
        self._lock = threading.Lock()

    def add(self, cells: TextCells) -> None:
        gaps = np.fromiter(map(_GAPS.__contains__, cells.words), bool, len(cells.words))
        filled = (cells.counts > 0) & ~gaps
        words: Iterable[Any] = compress(cells.words, filled.tolist())
        hashes = scramble(np.fromiter(map(crc32, map(str.encode, words)), np.uint32))
        counts, low = cells.counts[filled], hashes <= self._highest
        with self._lock:
            self._rows += int(counts.sum())
            for hashed, count in zip(hashes[low].tolist(), counts[low].tolist(), strict=True):
                self._counts[hashed] += count
            if len(self._counts) > 2 * SAMPLED:
                self._counts = Counter(_lowest(self._counts))
                self._highest = max(self._counts)

    def sample(self) -> Sample:
        return Sample(rows=self._rows, counts=_lowest(self._counts))


def _lowest(counts: Mapping[int, int]) -> dict[int, int]:
    return {hashed: counts[hashed] for hashed in sorted(counts)[:SAMPLED]}
