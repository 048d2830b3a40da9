"""Turns row weights into whole numbers, whose sums are exact and so the same in any layout."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xgbjob_worker.rank.collective import allreduce_max, allreduce_sum

Array = NDArray[Any]
_SUM_BITS = 62
_LOWEST_EXPONENT = -150


def whole_weights(weight: Array) -> NDArray[np.int64]:
    """Scales all ranks' weights by the largest power of two with which their sum fits. Collective.

    Of a million rows, a weight keeps its every bit if it is within a factor of 2^18 of the largest.
    """
    largest = float(weight.max(initial=0))
    own = math.frexp(largest)[1] if largest else _LOWEST_EXPONENT
    exponent = int(allreduce_max(np.array([own]))[0])
    rows = int(allreduce_sum(np.array([len(weight)]))[0])
    scaled = np.ldexp(weight, _SUM_BITS - rows.bit_length() - exponent, dtype=np.float64)
    return np.asarray(np.rint(scaled), np.int64)


def positive_share(weights: NDArray[np.int64], label: Array) -> NDArray[np.int64]:
    """How much of each row's weight is positive. A label between 0 and 1 divides it, as it does for AUC."""
    return np.asarray(np.rint(weights * label.astype(np.float64)), np.int64)


def sums_by(groups: Array, weights: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """As `numpy.bincount`, which would add them up as floating-point numbers."""
    sums = np.zeros(count, np.int64)
    np.add.at(sums, groups, weights)
    return sums
