"""Sizes the download pod so that the namespace's LimitRanges admit it, and its ResourceQuotas have room."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from xgbjob.kube.connection import Object, parse_quantity


@dataclass(frozen=True)
class _Need:
    """What the pod needs of one resource, in whole `unit`s."""

    request: int
    limit: int
    least_limit: int
    """A quota that is nearly full lowers the limit this far, and no further."""
    unit: str


_MI = 1 << 20
_NEEDS = {"cpu": _Need(10, 1000, 100, "m"), "memory": _Need(64 * _MI, 1024 * _MI, 192 * _MI, "")}


def fit(wanted: Object, limit_ranges: Sequence[Object], quotas: Sequence[Object]) -> Object:
    """Returns a container's `resources`. `wanted` has the tracker's, whose limits replace ours."""
    bounds = [
        bound
        for limit_range in limit_ranges
        for bound in limit_range["spec"].get("limits") or ()
        if bound["type"] in ("Container", "Pod")  # The pod has one container.
    ]
    requests, limits = dict(wanted.get("requests") or {}), dict(wanted.get("limits") or {})
    for name, need in _NEEDS.items():
        scale = 1 / parse_quantity(f"1{need.unit}")
        least = math.ceil(max(_stated(bounds, "min", name), default=0) * scale)
        most = [amount * scale for amount in _stated(bounds, "max", name)]
        ratio = min(_stated(bounds, "maxLimitRequestRatio", name), default=None)
        room = [*_room(quotas, f"limits.{name}")]
        room += [each * ratio for each in _room(quotas, name, f"requests.{name}") if ratio]

        wish = max(Decimal(need.limit), parse_quantity(requests.get(name) or 0) * scale)
        wish = parse_quantity(limits[name]) * scale if limits.get(name) else wish
        most += [max(each * scale, Decimal(need.least_limit)) for each in room]
        limit = max(least, math.floor(min([wish, *most])))
        request = max(need.request, least, math.ceil(limit / ratio) if ratio else 0)
        requests[name], limits[name] = f"{min(request, limit)}{need.unit}", f"{limit}{need.unit}"
    return {"requests": requests, "limits": limits}


def _stated(bounds: Iterable[Object], field: str, resource: str) -> list[Decimal]:
    return [parse_quantity(bound[field][resource]) for bound in bounds if resource in bound.get(field, ())]


def _room(quotas: Iterable[Object], *keys: str) -> list[Decimal]:
    """What is left of each quota on one of these keys."""
    statuses = [quota.get("status", {}) for quota in quotas]
    return [
        parse_quantity(hard) - parse_quantity(status.get("used", {}).get(key, 0))
        for status in statuses
        for key, hard in status.get("hard", {}).items()
        if key in keys
    ]
