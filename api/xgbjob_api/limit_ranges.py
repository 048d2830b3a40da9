"""Reads what a namespace's LimitRanges and ResourceQuotas demand of a pod."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

from xgbjob_api.quantity import Amount, parse

_REQUIRED = {"cpu": "requests.cpu", "memory": "requests.memory"} | {
    f"{kind}.{name}": f"{kind}.{name}" for kind in ("requests", "limits") for name in ("cpu", "memory")
}
"""A quota on one of these refuses a container that does not state it."""


@dataclass(frozen=True)
class Bounds:
    """What holds for one resource of a container or of a pod."""

    least: Amount = 0
    most: Amount | None = None
    most_by: str | None = None
    ratio: Fraction | None = None
    """The most that the limit may be, as a multiple of the request."""
    default_request: Amount | None = None
    default_limit: Amount | None = None
    needs_request: str | None = None
    needs_limit: str | None = None
    """What demands that one be stated, such as `the LimitRange small`."""

    @classmethod
    def of(cls, limit_ranges: Sequence[dict[str, Any]], kind: str, resource: str) -> Self:
        """The bounds of all of these together, for the `kind` Container or Pod."""
        bounds = cls()
        for limit_range in limit_ranges:
            for item in limit_range["spec"].get("limits") or ():
                if item["type"] == kind:
                    source = f"the LimitRange {limit_range['metadata']['name']}"
                    bounds = bounds.within(cls._of_item(item, resource, source))
        return bounds

    @classmethod
    def _of_item(cls, item: dict[str, Any], resource: str, source: str) -> Self:
        least, most, ratio, request, limit = (
            parse(item[key][resource]) if resource in item.get(key, {}) else None
            for key in ("min", "max", "maxLimitRequestRatio", "defaultRequest", "default")
        )
        return cls(
            least=least or 0,
            most=most,
            most_by=source,
            ratio=Fraction(ratio, 1000) if ratio else None,
            default_request=request,
            default_limit=limit,
            needs_request=source if least or ratio else None,
            needs_limit=source if most is not None or ratio else None,
        )

    @property
    def ceiling(self) -> Amount:
        return sys.maxsize * 1000 if self.most is None else self.most

    def within(self, other: Self) -> Self:
        """The bounds that satisfy both. Of two defaults the lower counts."""
        lower = other if other.ceiling < self.ceiling else self
        return replace(
            lower,
            least=max(self.least, other.least),
            ratio=min(filter(None, (self.ratio, other.ratio)), default=None),
            default_request=_lowest(self.default_request, other.default_request),
            default_limit=_lowest(self.default_limit, other.default_limit),
            needs_request=self.needs_request or other.needs_request,
            needs_limit=self.needs_limit or other.needs_limit,
        )


def _lowest(*amounts: Amount | None) -> Amount | None:
    return min((amount for amount in amounts if amount is not None), default=None)


def required_by(quotas: Iterable[dict[str, Any]], pod_spec: dict[str, Any]) -> dict[str, str]:
    """What the pod's containers must state, such as `limits.cpu`, each with the quota that demands it."""
    return {
        _REQUIRED[counted]: f"the ResourceQuota {quota['metadata']['name']}"
        for quota in quotas
        if covers(quota["spec"], pod_spec)
        for counted in quota["spec"].get("hard", {}).keys() & _REQUIRED
    }


def covers(quota: dict[str, Any], pod_spec: dict[str, Any], *, best_effort: bool = False) -> bool:
    """Whether a pod of ours is within all of a quota's scopes."""
    ends, priority = "activeDeadlineSeconds" in pod_spec, pod_spec.get("priorityClassName")
    within = {
        "Terminating": ends,
        "NotTerminating": not ends,
        "BestEffort": best_effort,
        "NotBestEffort": not best_effort,
        "PriorityClass": priority,
    }
    terms = [{"scopeName": scope, "operator": "Exists"} for scope in quota.get("scopes", ())]
    return all(
        (priority in term["values"] if "values" in term else bool(within.get(term["scopeName"])))
        == (term["operator"] in ("In", "Exists"))
        for term in [*terms, *quota.get("scopeSelector", {}).get("matchExpressions", ())]
    )
