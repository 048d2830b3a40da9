"""Finds the intercept that fits the training rows best, given their offsets.

XGBoost estimates none for rows with base margins. Everything here follows from sums over all rows, in
float64, so the float32 that comes of it is the same in any layout. The calls are collective.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xgbjob_api.reasons import Reason
from xgbjob_worker.data import Shard
from xgbjob_worker.errors import JobError
from xgbjob_worker.rank.collective import allreduce_max, allreduce_sum

BY_RESIDUAL = ("reg:absoluteerror", "reg:pseudohubererror", "reg:quantileerror", "reg:squarederror")
"""Objectives whose loss goes by the label less the margin, so that an offset can be taken off the label."""
_PROBABILITIES = ("binary:logistic", "reg:logistic")
_VARIANCE_POWERS = {"count:poisson": 1.0, "reg:gamma": 2.0}
_LOGARITHMIC = (*_VARIANCE_POWERS, "reg:tweedie", "survival:aft", "survival:cox")
_LOWEST = float(np.log(1e-6))
"""XGBoost 3.5 silently keeps a `base_score` that is a mean or a probability 1e-6 away from its bounds."""
_LARGEST_EXPONENT = 80.0
"""A little more overflows a float32."""
_TOLERANCE = 1e-11

Vector = NDArray[np.float64]


def base_score(shard: Shard, objective: str, params: Mapping[str, Any], plain: Callable[[], float]) -> float:
    """The intercept, as XGBoost's parameter, of an objective that is not `BY_RESIDUAL`.

    Where the loss has no single lowest point, or is not convex, rows start on average from `plain()`, which
    is the margin that XGBoost would give them with no offset.
    """
    if objective in _LOGARITHMIC and _largest_offset(shard) > _LARGEST_EXPONENT:
        raise JobError(
            Reason.INVALID_DATA,
            f"{objective} multiplies its predictions by e to the power of data.offset, which is beyond "
            f"±{_LARGEST_EXPONENT:g} in some rows. If that column is an exposure, set data.offset.log",
        )
    lowest, highest = _limits(objective)
    margin = _best(shard, objective, params)
    if margin is None:
        total, weight = _sums(shard, lambda _, offset: (offset, 1))
        margin = min(max(plain() - (total / weight if weight else 0), lowest), highest)
    elif not lowest <= margin <= highest:
        raise JobError(
            Reason.INVALID_DATA,
            f"With data.offset, the intercept would be {margin:.3g}, and XGBoost holds one from {lowest:.3g} "
            f"to {highest:.3g}: give the exposure in another unit, or add a constant to the offset",
        )
    if objective in _LOGARITHMIC:
        return float(np.exp(margin))
    return float(_sigmoid(margin)) if objective in _PROBABILITIES else margin


def _limits(objective: str) -> tuple[float, float]:
    """The lowest and the highest intercept that every release of XGBoost reads as it was written."""
    if objective in _LOGARITHMIC:
        return _LOWEST, _LARGEST_EXPONENT
    return (_LOWEST, -_LOWEST) if objective in _PROBABILITIES else (-np.inf, np.inf)


def _best(shard: Shard, objective: str, params: Mapping[str, Any]) -> float | None:
    """The margin with the lowest loss, if the objective and the labels have one."""
    if objective in (*_PROBABILITIES, "binary:logitraw"):
        return _logistic(shard, float(params.get("scale_pos_weight", 1)))
    if objective == "reg:tweedie":
        return _tweedie(shard, float(params.get("tweedie_variance_power", 1.5)))
    return _tweedie(shard, _VARIANCE_POWERS[objective]) if objective in _VARIANCE_POWERS else None


def _tweedie(shard: Shard, power: float) -> float | None:
    """Where the gradients add up to 0. For Poisson, whose power is 1, that is log(claims / exposure)."""
    with np.errstate(all="ignore"):
        observed, expected = _sums(
            shard, lambda label, offset: (label * np.exp((1 - power) * offset), np.exp((2 - power) * offset))
        )
        margin = float(np.log(observed / expected))
    return margin if np.isfinite(margin) else None


def _logistic(shard: Shard, positive_weight: float) -> float | None:
    """Where the gradients add up to 0, by Newton's method. It bisects where a step would gain too little."""
    positives, negatives = _sums(shard, lambda label, _: (label * positive_weight, 1 - label))
    if not (positives > 0 and negatives > 0):
        return None
    reach = _largest_offset(shard) + _LARGEST_EXPONENT
    low, high, margin, step = -reach, reach, 0.0, np.inf

    def derivatives(label: Vector, offset: Vector) -> tuple[Vector, Vector]:
        chance, weight = _sigmoid(margin + offset), np.where(label == 1, positive_weight, 1)
        return weight * (chance - label), weight * chance * (1 - chance)

    while abs(step) > _TOLERANCE:
        gradient, hessian = map(float, _sums(shard, derivatives))
        low, high = (low, margin) if gradient > 0 else (margin, high)
        newton = -gradient / hessian if hessian else np.inf
        gains = low <= margin + newton <= high and abs(newton) <= abs(step) / 2
        step = newton if gains else (low + high) / 2 - margin
        margin += step
    return margin


def _sums(shard: Shard, terms: Callable[[Vector, Vector], tuple[Any, Any]]) -> Vector:
    """The weighted sums, over all ranks' training rows, of two terms of the label and the offset."""
    sums = np.zeros(2)
    for batch in shard.batches("train"):
        assert batch.offset is not None
        weight = np.ones(len(batch)) if batch.weight is None else batch.weight.astype(np.float64)
        both = terms(batch.label.astype(np.float64), batch.offset.astype(np.float64))
        sums += [np.sum(weight * term) for term in both]
    return allreduce_sum(sums)


def _largest_offset(shard: Shard) -> float:
    own = [np.abs(batch.offset).max() for batch in shard.batches("train") if batch.offset is not None]
    return float(allreduce_max(np.array([max(own, default=0)], np.float64))[0])


def _sigmoid(margins: Any) -> Any:
    return np.exp(-np.logaddexp(0, -margins))
