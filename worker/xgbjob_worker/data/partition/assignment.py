"""Which rank reads which rows.

Pieces go to the rank that has least so far, so each rank's are spread over the whole input. A piece
that would overfill its rank is shared: each sharer takes a part of the rows, from all along the piece.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.hashing import scramble
from xgbjob_worker.data.read import DATASETS, Piece
from xgbjob_worker.data.values import Array
from xgbjob_worker.peers import Peers

TOLERANCE = 0.01
"""How far above an even share a rank may go to keep a piece whole."""
FINE_ROUNDS = 256
"""The least number of parts of a rank's shard, once a first assignment has come out unbalanced."""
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


def select_rows(
    pieces: Sequence[Piece], peers: Peers, counted: Sequence[int] | None = None
) -> list[Hand | None]:
    """This rank's rows of each piece, or None for a piece that it does not read.

    Pieces go by their estimated sizes. With `counted`, their true rows, they are cut more finely.
    """
    sizes = counted or [piece.weight for piece in pieces]
    selections: list[Hand | None] = []
    for dataset in DATASETS:
        own = [
            size for size, piece in zip(sizes, pieces, strict=True) if piece.source.file.dataset == dataset
        ]
        assigned = deal(own, peers.world, FINE_ROUNDS if counted else 1)
        selections += [by_rank.get(peers.rank) for by_rank in assigned]
    return selections


def own_rows(selection: Hand, block: int, rows: int, qid: Array | None, peers: Peers) -> Array:
    """The positions of this rank's rows among the `rows` of a block. Queries go to the ranks in turn."""
    every = np.arange(rows, dtype=np.int32)
    if qid is not None:
        return np.compress(qid % peers.world == peers.rank, every)
    return every if selection.whole else np.compress(selection.takes(every + block), every)


def round_robin(batches: Iterable[Batch], rank: int, ranks: int) -> Iterator[Batch]:
    """One rank's rows of a whole data set, when its rows or queries go to the ranks in turn."""
    before = 0
    for batch in batches:
        new = np.ones(len(batch), bool) if batch.qid is None else np.diff(batch.qid, prepend=-1) > 0
        numbers, before = before + np.cumsum(new) - 1, before + int(new.sum())
        yield batch[np.flatnonzero(_ranks_of(numbers, ranks) == rank)]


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


def _ranks_of(numbers: Array, ranks: int) -> Array:
    """The rank of each row or query. Each run of `ranks` goes round once, and starts at a random rank."""
    return np.asarray((numbers + (scramble(numbers // ranks) % np.uint64(ranks)).astype(np.int64)) % ranks)


def _arcs(parts: Counter[int], weight: int) -> dict[int, Hand]:
    hands, dealt = {}, 0
    for rank, part in parts.items():
        hand = Hand(dealt * CIRCLE // weight, (dealt + part) * CIRCLE // weight)
        dealt += part
        if hand.high > hand.low:
            hands[rank] = hand
    return hands
