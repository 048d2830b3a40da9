"""Estimates a text column's distinct values, to tell one that is nearly unique, such as e-mail addresses.

No value is kept. A rank counts the rows of the values with the lowest hashes. Those that are lowest over all
ranks are among each rank's own lowest, so the merged sample is the one that a single rank would have drawn.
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
from xgbjob_worker.data.hashing import splitmix64
from xgbjob_worker.data.values import literals
from xgbjob_worker.data.values.cells import TextCells

SAMPLED = 2048
ENOUGH_VALUES = 32
ONCE = 0.8
"""The fraction of the values that must be in one row only."""
DISTINCT = 0.25
"""The least number of values for each filled row. The rest may be a placeholder, such as `unknown`."""
MOSTLY_DISTINCT = 0.7
"""With so many values for each filled row, it does not matter how many of them repeat."""
_MISSING = literals.MISSING | {None}


class ValueSample(Record):
    """One rank's sample of a column's values."""

    rows: int = 0
    """The number of rows that have a value."""
    counts: dict[int, int] = Field(default_factory=dict)
    """The rows of each sampled value, by its hash."""


class Cardinality(NamedTuple):
    """A column's filled rows, its distinct values, and how many of those are in one row only."""

    rows: int
    values: float
    once: float

    @classmethod
    def of(cls, samples: Iterable[ValueSample]) -> Self:
        """Merges the ranks' samples.

        It is exact up to `SAMPLED` values, and otherwise within a few percent.
        """
        rows, counts = 0, Counter[int]()
        for sample in samples:
            rows += sample.rows
            counts.update(sample.counts)
        lowest = _lowest(counts)
        scale = 2**64 / max(lowest) if len(lowest) == SAMPLED else 1
        return cls(rows, scale * len(lowest), scale * sum(count == 1 for count in lowest.values()))

    @property
    def nearly_unique(self) -> bool:
        """Whether the column is more like an id than like a category."""
        enough = self.values >= max(ENOUGH_VALUES, DISTINCT * self.rows)
        return enough and (self.once >= ONCE * self.values or self.values >= MOSTLY_DISTINCT * self.rows)


class ValueSampler:
    """Draws one rank's sample of a column. Several threads may add at once."""

    def __init__(self) -> None:
        self._rows = 0
        self._counts = Counter[int]()
        self._highest = 2**64 - 1
        self._lock = threading.Lock()

    def add(self, cells: TextCells) -> None:
        missing = np.fromiter(map(_MISSING.__contains__, cells.strings), bool, len(cells.strings))
        filled = (cells.counts > 0) & ~missing
        strings: Iterable[Any] = compress(cells.strings, filled.tolist())
        hashes = splitmix64(np.fromiter(map(crc32, map(str.encode, strings)), np.uint32))
        counts, low = cells.counts[filled], hashes <= self._highest
        with self._lock:
            self._rows += int(counts.sum())
            for hashed, count in zip(hashes[low].tolist(), counts[low].tolist(), strict=True):
                self._counts[hashed] += count
            if len(self._counts) > 2 * SAMPLED:
                self._counts = Counter(_lowest(self._counts))
                self._highest = max(self._counts)

    def sample(self) -> ValueSample:
        return ValueSample(rows=self._rows, counts=_lowest(self._counts))


def _lowest(counts: Mapping[int, int]) -> dict[int, int]:
    return {hashed: counts[hashed] for hashed in sorted(counts)[:SAMPLED]}
