"""Row numbers in any order, as runs of consecutive ones."""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Runs:
    """At least one run, each with its first number and its length."""

    starts: Integers
    lengths: Integers

    @classmethod
    def of(cls, numbers: Integers) -> Self:
        firsts = np.concatenate([[0], np.flatnonzero(np.diff(numbers) != 1) + 1])
        return cls(numbers[firsts], np.diff(firsts, append=len(numbers)))

    def encode(self) -> bytes:
        """The first number and the width of an integer, and then, deflated, all gaps and all lengths."""
        gaps = self.starts[1:] - self.ends[:-1]
        integers = np.concatenate([[0], gaps, self.lengths])
        width = np.min_scalar_type(-int(np.abs(integers).max()) - 1).itemsize
        head = int(self.starts[0]).to_bytes(8, "little") + bytes([width])
        return head + zlib.compress(integers.astype(f"<i{width}").tobytes(), 1)

    @classmethod
    def decode(cls, data: memoryview) -> Self:
        first, width = int.from_bytes(data[:8], "little"), data[8]
        gaps, lengths = np.frombuffer(zlib.decompress(data[9:]), f"<i{width}").astype(np.int64).reshape(2, -1)
        return cls(first + np.cumsum(gaps + lengths) - lengths, lengths)

    @property
    def ends(self) -> Integers:
        return self.starts + self.lengths

    def find(self, ascending: Integers) -> tuple[Integers, Integers]:
        """The positions of the numbers that both have: among these, which ascend, and among `ascending`."""
        firsts = np.searchsorted(ascending, self.starts)
        counts = np.searchsorted(ascending, self.ends) - firsts
        theirs = np.repeat(firsts - _offsets(counts), counts) + np.arange(counts.sum())
        return ascending[theirs] + np.repeat(_offsets(self.lengths) - self.starts, counts), theirs


def _offsets(lengths: Integers) -> Integers:
    return np.cumsum(lengths) - lengths
