"""Which rank reads which rows.

Pieces go to the rank that has least so far, so each rank's are spread over the whole input. A piece
that would overfill its rank is shared: each sharer takes a part of the rows, from all along the piece.
"""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xgbjob_worker.data.values.cells import Array

TOLERANCE = 0.01
"""How far above an even share a rank may go to keep a piece whole."""
CIRCLE = 1 << 32
GOLDEN_STEP = 0x9E3779B9


@dataclass(frozen=True)
class Hand:
    """A rank's part of a piece, as an arc. Golden-ratio steps fill every arc evenly, with no period."""

    low: int = 0
    high: int = CIRCLE

    @property
    def whole(self) -> bool:
        return self.high - self.low == CIRCLE

    def takes(self, numbers: Array) -> Array:
        points = numbers.astype(np.uint32) * np.uint32(GOLDEN_STEP)
        return (points >= self.low) & (points <= self.high - 1)


def deal(weights: Sequence[int], world: int, rounds: int = 1) -> list[dict[int, Hand]]:
    """For each piece, its hands by rank. A rank's share is made of at least `rounds` parts."""
    even = sum(weights) / world
    loads = [(0.0, rank) for rank in range(world)]
    deals = []
    for weight in weights:
        parts: Counter[int] = Counter()
        left = weight
        while left:
            load, rank = loads[0]
            room = min(even / rounds, even - load)
            part = left if left <= room + TOLERANCE * even / rounds else max(1, int(room))
            heapq.heapreplace(loads, (load + part, rank))
            parts[rank] += part
            left -= part
        deals.append(_arcs(parts, weight))
    return deals


def take_turns(numbers: Array, ranks: int) -> Array:
    """The rank of each row or query. Each run of `ranks` goes round once, and starts at a random rank."""
    return np.asarray((numbers + (scramble(numbers // ranks) % np.uint64(ranks)).astype(np.int64)) % ranks)


def scramble(keys: Array, seed: int = 0) -> Array:
    """SplitMix64."""
    mixed = (keys.astype(np.uint64) ^ np.uint64(seed * 0xD1342543DE82EF95 % 2**64)) + np.uint64(1)
    for factor, shift in ((0x9E3779B97F4A7C15, 30), (0xBF58476D1CE4E5B9, 27), (0x94D049BB133111EB, 31)):
        mixed *= np.uint64(factor)
        mixed ^= mixed >> np.uint64(shift)
    return mixed


def _arcs(parts: Counter[int], weight: int) -> dict[int, Hand]:
    hands, dealt = {}, 0
    for rank, part in parts.items():
        hand = Hand(dealt * CIRCLE // weight, (dealt + part) * CIRCLE // weight)
        dealt += part
        if hand.high > hand.low:
            hands[rank] = hand
    return hands
