"""How relevant the rows are that a ranker puts first."""

from typing import Any

import numpy as np

from xgbjob_worker.boosting.findings.ranks import sums_by, total, weights
from xgbjob_worker.boosting.findings.subject import Subject
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.data import Batch
from xgbjob_worker.data.values import Array

POSITIONS = 20


def positions(_: Subject, rows: HeldOut) -> dict[str, Any] | None:
    """The mean label at each position of a query: in the model's order, in the best, and in a random one."""
    found = total(rows, (5, POSITIONS), _sums)
    queries, weight, *sums = found[:, found[1] > 0]
    means = dict(zip(("label", "ideal", "random"), np.divide(sums, weight), strict=True))
    return {"positions": {"queries": queries.astype(np.int64), **means}} if len(queries) else None


def _sums(batch: Batch, margins: Array) -> Array:
    """A batch holds whole queries, and sorting within them leaves each one where it is."""
    if batch.qid is None:
        return np.zeros((5, POSITIONS))
    _, starts, query, sizes = np.unique(batch.qid, return_index=True, return_inverse=True, return_counts=True)
    position = np.arange(len(batch)) - starts[query]
    ranked, ideal = (batch.label[np.lexsort((-key, query))] for key in (margins[:, 0], batch.label))
    random = (np.bincount(query, batch.label) / sizes)[query]
    top = position < POSITIONS
    weight = weights(batch)[top]
    return sums_by(
        position[top], POSITIONS, None, weight, *(weight * v[top] for v in (ranked, ideal, random))
    )
