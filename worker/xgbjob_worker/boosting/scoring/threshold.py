"""Chooses a binary model's threshold from the precision-recall curve of all ranks' rows.

Every distinct score is tried. Each rank sorts its own, and the ranks merge them a piece at a time, so none
ever holds the whole curve.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from xgbjob_api.reasons import Reason
from xgbjob_api.spec import ThresholdGoal
from xgbjob_worker.boosting.scoring.own_metrics import rates
from xgbjob_worker.boosting.scoring.weights import positive_share, sums_by, whole_weights
from xgbjob_worker.errors import JobError
from xgbjob_worker.rank.collective import allgather, allreduce_max, allreduce_sum

Array = NDArray[Any]

PIECE = 1 << 18
"""How many scores all ranks together merge at a time."""


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold, and what comes of flagging the rows whose score is at least that."""

    threshold: float
    precision: float
    recall: float
    f1: float


def choose_threshold(goal: ThresholdGoal, scores: Array, label: Array, weight: Array) -> OperatingPoint:
    """The point of the curve that best meets `goal`, given this rank's validation rows. Collective."""
    whole = whole_weights(weight)
    positive = positive_share(whole, label)
    actual, total = allreduce_sum(np.array([positive.sum(), whole.sum()]))
    if actual in (0, total):
        raise JobError(
            Reason.INVALID_PARAMETER,
            "train.threshold cannot be chosen, since the validation rows hold one class. "
            "Hold out other rows, or give a number.",
        )
    # The first decides, and the second settles ties.
    merits = ("f1", "recall") if goal.maximize else ("recall", "precision")
    merits = merits[::-1] if goal.recall else merits
    finalists, most_precise = [], 0.0
    for thresholds, hits, flagged in _curve(scores, positive, whole):
        points = rates(hits, flagged, actual)
        most_precise = max(most_precise, points["precision"].max())
        meets = (points["precision"] >= (goal.precision or 0)) & (points["recall"] >= (goal.recall or 0))
        if len(fit := np.flatnonzero(meets)):
            for merit in merits:
                fit = fit[points[merit][fit] == points[merit][fit].max()]
            values = {name: float(each[fit[0]]) for name, each in points.items()}
            finalists.append(OperatingPoint(float(thresholds[fit[0]]), **values))
    if not finalists:
        raise JobError(
            Reason.INVALID_PARAMETER,
            f"train.threshold asks for a precision of {goal.precision:g}, but on the validation rows no "
            f"threshold gives more than {most_precise:.6g}. Ask for less: the checkpoints are kept, so a job "
            "that resumes from them need not train again.",
        )
    return max(finalists, key=lambda point: [getattr(point, merit) for merit in merits])


def _curve(scores: Array, positive: Array, whole: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Yields all ranks' distinct scores from the highest down, with the hits and the weight down to each."""
    weighty = whole > 0
    keys, positive, whole = _distinct(-scores[weighty], positive[weighty], whole[weighty])
    share = max(1, PIECE // xgboost.collective.get_world_size())
    hits, flagged, end = 0, 0, -np.inf
    while end < np.inf:
        # The piece ends where the first rank has given its share.
        end = -allreduce_max(np.array([-keys[share - 1] if len(keys) > share else -np.inf], np.float32))[0]
        count = np.searchsorted(keys, end, "right")
        merged, new_hits, new_flagged = _distinct(*(allgather(v[:count]) for v in (keys, positive, whole)))
        keys, positive, whole = keys[count:], positive[count:], whole[count:]
        yield 0 - merged, hits + new_hits.cumsum(), flagged + new_flagged.cumsum()
        hits, flagged = hits + new_hits.sum(), flagged + new_flagged.sum()


def _distinct(keys: Array, positive: Array, whole: Array) -> tuple[Array, Array, Array]:
    """Sorts keys, and adds up the weights of equal ones."""
    distinct, groups = np.unique(keys, return_inverse=True)
    return distinct, sums_by(groups, positive, len(distinct)), sums_by(groups, whole, len(distinct))
