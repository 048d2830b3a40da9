"""Checks a job's final metrics against the bounds in `spec.require`."""

from collections.abc import Mapping, Sequence

from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import Requirement


def judge(requirements: Sequence[Requirement], metrics: Mapping[str, float]) -> Failure | None:
    """Returns a failure that lists the bounds which the metrics miss, or None if they meet all.

    `metrics` holds finite values only, so one that is absent could not be computed.
    """
    misses = []
    for bound in requirements:
        value = metrics.get(bound.metric)
        if value is None:
            misses.append(f"{bound.metric} has no finite value")
        elif bound.min is not None and value < bound.min:
            misses.append(f"{bound.metric} is {value:.6g}, below the required {bound.min:g}")
        elif bound.max is not None and value > bound.max:
            misses.append(f"{bound.metric} is {value:.6g}, above the allowed {bound.max:g}")
    return Failure(reason=Reason.QUALITY_GATE, message="; ".join(misses) + ".") if misses else None
