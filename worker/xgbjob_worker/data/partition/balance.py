"""Compares the ranks' shards, to see whether they are even in size and alike in their labels."""

import json
from collections.abc import Mapping, Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np

from xgbjob_api.reasons import Reason
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Peers

UNEVEN = 1.15
"""Shards are uneven when one has so many times the mean number of rows."""
UNLIKE = 0.05
"""Shards are unlike when their mean labels differ by this many standard deviations, beyond chance."""


class RowStats(NamedTuple):
    """The count and the sums of one rank's rows of one data set."""

    rows: int
    label_sum: float
    label_squares: float
    hash_sum: int
    fewest: int
    """The rows that the fold with the fewest learns from. With no folds, all."""


ShardStats = Mapping[str, RowStats]
"""One rank's statistics, by data set."""


def gather_stats(mine: ShardStats, peers: Peers, key: str) -> list[ShardStats]:
    """Exchanges the statistics with the other ranks, and gives them all by rank."""
    answers = map(json.loads, peers.gather(key, json.dumps(mine).encode()))
    return [{dataset: RowStats(*values) for dataset, values in answer.items()} for answer in answers]


def total_rows(shards: Sequence[ShardStats]) -> dict[str, int]:
    """The job's rows by data set. Refuses a split that leaves one of them empty."""
    rows = {dataset: sum(shard[dataset].rows for shard in shards) for dataset in shards[0]}
    for dataset, count in rows.items():
        if not count:
            raise JobError(
                Reason.NO_ROWS,
                f"data.split leaves none of the {sum(rows.values()):,} rows for {dataset}: "
                "change its shares, or split by a column with more distinct values",
            )
    return rows


def is_unbalanced(shards: Sequence[ShardStats], primary: str) -> bool:
    """Whether the shards came out uneven, as after a filter, or unlike, as from a sorted file."""
    sizes = [shard[primary].rows for shard in shards]
    if not all(shard[primary].fewest for shard in shards) or max(sizes) > UNEVEN * sum(sizes) / len(sizes):
        return True
    for dataset in {"train", "validation"} & set(shards[0]):
        sums = [shard[dataset][:3] for shard in shards if shard[dataset].rows]
        rows, total, squares = np.sum(sums, axis=0)
        mean = total / rows
        deviation = sqrt(max(0.0, squares / rows - mean**2))
        if deviation and any(abs(s / n - mean) > deviation * (UNLIKE + 4 / sqrt(n)) for n, s, _ in sums):
            return True
    return False
