"""Brings the rows of each query together, as XGBoost needs them for ranking."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.read import DATASETS
from xgbjob_worker.data.values import Array


def are_scattered(blocks: Iterable[tuple[str, Array]]) -> bool:
    """Whether some query's rows are not adjacent. Takes each block's data set and query numbers."""
    last = dict.fromkeys(DATASETS, 0)
    for dataset, qid in blocks:
        if (np.diff(qid, prepend=last[dataset]) < 0).any():
            return True
        last[dataset] = qid[-1]
    return False


def sorted_by_query(rows: Iterable[tuple[str, Batch]]) -> Iterator[tuple[str, Batch]]:
    """Each data set as one batch, in the order of its queries. It holds all the rows in memory."""
    held = defaultdict(list)
    for dataset, batch in rows:
        held[dataset].append(batch)
    for dataset in list(held):
        batch = Batch.joined(held.pop(dataset))
        assert batch.qid is not None
        yield dataset, batch[np.argsort(batch.qid, kind="stable")]
