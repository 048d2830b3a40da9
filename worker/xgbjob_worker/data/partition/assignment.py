"""Decides which rank takes which rows.

Pieces go to the rank that has least so far, so each rank's are spread over the whole input. A piece that
would overfill its rank is divided: each of its ranks takes whole runs of rows, from all along the piece.
A run's rows have consecutive numbers, and where it ends does not depend on the number of ranks.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.hashing import splitmix64
from xgbjob_worker.data.read import DATASETS, Piece
from xgbjob_worker.data.values import Array
from xgbjob_worker.peers import Peers

TOLERANCE = 0.01
"""How far above an even load a rank may go to keep a piece whole."""
FINE_ROUNDS = 256
"""The least number of parts of a rank's shard, once a first assignment has come out unbalanced."""
RUN_ROWS = 1024
"""The most rows in a run."""
RUNS_A_BLOCK = 256
"""A block with few rows has shorter runs, so that these many can still be shared evenly."""
CIRCLE = 1 << 32
GOLDEN_STEP = 0x9E3779B9


@dataclass(frozen=True)
class RowSelection:
    """The rows of a piece that one rank takes.

    Its runs are spread around a circle, and the rank takes those within its arc. Golden-ratio steps fill
    every arc evenly, with no period.
    """

    low: int = 0
    high: int = CIRCLE
    run_rows: int = RUN_ROWS

    @property
    def whole(self) -> bool:
        return self.high - self.low == CIRCLE

    def takes(self, numbers: Array) -> Array:
        """Which of the runs or blocks with these numbers are selected."""
        points = numbers.astype(np.uint32) * np.uint32(GOLDEN_STEP)
        return (points >= self.low) & (points <= self.high - 1)


def select_rows(
    pieces: Sequence[Piece], peers: Peers, counted: Sequence[int] | None, run_rows: int
) -> list[RowSelection | None]:
    """This rank's rows of each piece, or None for a piece that it does not read.

    Pieces go by their estimated sizes. With `counted`, their true rows, they are cut more finely.
    """
    sizes = counted or [piece.size for piece in pieces]
    selections: list[RowSelection | None] = []
    for dataset in DATASETS:
        own = [
            size for size, piece in zip(sizes, pieces, strict=True) if piece.source.file.dataset == dataset
        ]
        assigned = assign_pieces(own, peers.world, FINE_ROUNDS if counted else 1)
        selections += [by_rank.get(peers.rank) for by_rank in assigned]
    return [selection and replace(selection, run_rows=run_rows) for selection in selections]


def own_rows(selection: RowSelection, block: int, rows: int, qid: Array | None, peers: Peers) -> Array:
    """The positions of this rank's rows among the `rows` of a block. Queries go to the ranks in turn."""
    every = np.arange(rows, dtype=np.int32)
    if qid is not None:
        return np.compress(qid % peers.world == peers.rank, every)
    if selection.whole:
        return every
    run = max(1, min(selection.run_rows, rows // RUNS_A_BLOCK))
    return np.compress(selection.takes(every // run + block), every)


def round_robin(batches: Iterable[Batch], rank: int, ranks: int) -> Iterator[Batch]:
    """One rank's rows of a whole data set, when its rows or queries go to the ranks in turn."""
    return (batch[np.flatnonzero(owners == rank)] for batch, owners in _in_turn(batches, ranks))


def all_learn(batches: Iterable[Batch], ranks: int, folds: int) -> bool:
    """Whether `round_robin` gives each rank a row for each fold to learn from. XGBoost needs one."""
    learners = np.zeros(ranks, np.uint32)
    for batch, owners in _in_turn(batches, ranks):
        assert batch.learners is not None
        np.bitwise_or.at(learners, owners, batch.learners)
    return bool((learners == (1 << folds) - 1).all())


def _in_turn(batches: Iterable[Batch], ranks: int) -> Iterator[tuple[Batch, Array]]:
    """Each batch with the rank of each of its rows."""
    before = 0
    for batch in batches:
        new = np.ones(len(batch), bool) if batch.qid is None else np.diff(batch.qid, prepend=-1) > 0
        numbers, before = before + np.cumsum(new) - 1, before + int(new.sum())
        yield batch, _ranks_of(numbers, ranks)


def assign_pieces(sizes: Sequence[int], world: int, rounds: int = 1) -> list[dict[int, RowSelection]]:
    """Assigns pieces of these sizes to the ranks, and gives each piece's selections by rank.

    A rank's load is made of at least `rounds` parts.
    """
    even = sum(sizes) / world
    loads = [(0.0, rank) for rank in range(world)]
    assigned = []
    for size in sizes:
        parts: Counter[int] = Counter()
        left = size
        while left:
            load, rank = loads[0]
            room = min(even / rounds, even - load)
            part = left if left <= room + TOLERANCE * even / rounds else max(1, int(room))
            heapq.heapreplace(loads, (load + part, rank))
            parts[rank] += part
            left -= part
        assigned.append(_arcs(parts, size))
    return assigned


def _ranks_of(numbers: Array, ranks: int) -> Array:
    """The rank of each row or query. Each run of `ranks` goes round once, and starts at a random rank."""
    return np.asarray((numbers + (splitmix64(numbers // ranks) % np.uint64(ranks)).astype(np.int64)) % ranks)


def _arcs(parts: Counter[int], size: int) -> dict[int, RowSelection]:
    """Gives each rank an arc of the circle, in proportion to its part of the piece."""
    selections, given = {}, 0
    for rank, part in parts.items():
        selection = RowSelection(given * CIRCLE // size, (given + part) * CIRCLE // size)
        given += part
        if selection.high > selection.low:
            selections[rank] = selection
    return selections
