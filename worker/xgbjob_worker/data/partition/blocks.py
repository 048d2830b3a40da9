"""Cuts the training rows into blocks of about equal size for folds, never through a group or a time.

The ranks agree on a sample of keys, count the rows before each, and choose the cuts among those.
"""

from collections.abc import Iterator

import numpy as np

from xgbjob_api.reasons import Reason
from xgbjob_worker.data.hashing import splitmix64
from xgbjob_worker.data.partition.row_order import TOP, Cut, Keys, RowOrder
from xgbjob_worker.data.values.cells import Array
from xgbjob_worker.errors import JobError

SAMPLED_ROWS = 4096
"""About how many rows' keys are tried as cuts. In a smaller table all are."""
_SAMPLING = 0x5EED_B10C
"""The seed of the sample. Checkpoints depend on it."""


def even_blocks(order: RowOrder, end: Cut) -> list[Cut]:
    """Where each block but the first starts, among the rows before `end`. A split by time has one more."""
    split = order.split
    assert split.folds
    blocks = split.folds + (split.time is not None)
    candidates = _candidates(order, end, blocks)
    if len(candidates) < blocks:
        field = "by" if split.time is None else "time"
        raise JobError(
            Reason.NO_ROWS,
            f"data.split.folds: {split.folds} folds need {blocks} distinct values of data.split.{field}, "
            f"and the training rows have {len(candidates)}: use fewer folds, or a column with more values",
        )
    counts = np.zeros(len(candidates) + 1, np.int64)
    for _, keys in _training_rows(order, end):
        counts += np.bincount(keys.passed(candidates), minlength=len(counts))
    before = np.cumsum(order.total("blocks/counts", counts))
    chosen = [len(candidates)]
    for left in range(blocks, 1, -1):  # From the end, each takes its share of the rows that are left.
        rows, possible = before[chosen[-1]], before[left - 1 : chosen[-1]]
        chosen.append(left - 1 + int(np.abs(possible - (rows - rows // left)).argmin()))
    return [candidates[index] for index in chosen[:0:-1]]


def _candidates(order: RowOrder, end: Cut, blocks: int) -> list[Cut]:
    """The sampled rows' keys in order, and the lowest of all, so that there are enough if there can be."""
    share = np.uint64(min(TOP, TOP * SAMPLED_ROWS // order.rows))
    sampled, lowest = set[Cut](), list[Cut]()
    for positions, keys in _training_rows(order, end):
        ranked, rest = keys.at(splitmix64(positions, _SAMPLING) <= share)
        sampled.update(zip(ranked.tolist(), rest.tolist(), strict=True))
        lower = keys.at(~keys.past(lowest[-1])) if len(lowest) == blocks else keys
        lowest = sorted({*lowest, *lower.lowest(blocks)})[:blocks]
    answers = order.gather("blocks/keys", [sorted(sampled), lowest])
    every, least = ({(ranked, rest) for told in answers for ranked, rest in told[part]} for part in (0, 1))
    return sorted(every.union(sorted(least)[:blocks]))


def _training_rows(order: RowOrder, end: Cut) -> Iterator[tuple[Array, Keys]]:
    """The positions and the keys of this rank's rows before `end`, block by block."""
    for block, keys in order:
        trains = ~keys.past(end)
        yield block.position[trains], keys.at(trains)
