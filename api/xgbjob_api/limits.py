"""Fits a pod's requests and limits to its namespace's LimitRanges and ResourceQuotas.

The API server gives a container the default limit even where that is under its request, and then refuses the
pod. So a pod states what it needs beforehand. It never gets less than it asks for.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xgbjob_api.limit_ranges import Bounds, required_by
from xgbjob_api.quantity import Amount, parse, written
from xgbjob_api.reasons import Reason

Document = dict[str, Any]

_SMALL_CONTAINERS = ("tracker", "agent", "xgbjob-hosts", "reader")
"""Our containers that compute little. Their requests are too small to serve as limits."""
_HOLDING_THE_MODEL = ("tracker", "reader")
_SMALL_LIMITS = {"cpu": parse("500m"), "memory": parse("512Mi"), "ephemeral-storage": parse("1Gi")}
_ONE_THREAD = parse(1)
_WORKERS_FIELDS = {"cpu": "cpu", "memory": "memory", "ephemeral-storage": "scratch"}


class DoesNotFitError(Exception):
    """The namespace allows no such pod. The message names the LimitRange or the ResourceQuota."""

    def __init__(self, message: str, reason: Reason = Reason.ADMISSION_REFUSED) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class _Demand:
    """What one container states of one resource."""

    container: Document
    name: str
    resource: str
    request: Amount | None
    limit: Amount | None

    @property
    def advice(self) -> str:
        if self.name == "worker":
            return f"spec.resources.{_WORKERS_FIELDS[self.resource]}"
        return f"its resources in spec.{'trackerTemplate' if self.name == 'tracker' else 'template'}"

    def least(self, bounds: Bounds) -> Amount:
        """The lowest limit that the container can be given."""
        return max(self.limit or self.request or bounds.default_request or 0, bounds.least)


def fit(
    pod: Document,
    limit_ranges: Sequence[Document],
    quotas: Sequence[Document],
    *,
    tracker_memory: int | str | None = None,
) -> Document:
    """The pod with the requests and limits that its namespace will admit. Raises DoesNotFitError.

    `tracker_memory` is what a tracker or a reader may use in place of a lower default limit, if no quota
    counts limits.
    """
    fitted = copy.deepcopy(pod)
    try:
        required = required_by(quotas, pod["spec"])
        demands = {resource: list(_demands(fitted["spec"], resource)) for resource in _WORKERS_FIELDS}
    except (KeyError, TypeError, AttributeError, ValueError):
        return pod  # The API server names what is wrong with the template.
    for resource, (lasting, initial) in demands.items():
        each, whole = (Bounds.of(limit_ranges, kind, resource) for kind in ("Container", "Pod"))
        each = replace(
            each,
            needs_request=required.get(f"requests.{resource}") or each.needs_request,
            needs_limit=required.get(f"limits.{resource}") or each.needs_limit,
        )
        free = resource == "memory" and "limits.memory" not in required
        wish = parse(tracker_memory) if free and tracker_memory else 0
        for group in filter(None, [lasting, *([demand] for demand in initial)]):
            for demand, bounds in _shares(group, each, whole):
                _state(demand, *_amounts(demand, bounds, wish if demand.name in _HOLDING_THE_MODEL else 0))
    return fitted


def _demands(spec: Document, resource: str) -> Iterator[list[_Demand]]:
    """Those of the containers that run together, ours first, and then those of the init containers."""
    initial = spec.get("initContainers") or []
    sidecars = [each for each in initial if each.get("restartPolicy") == "Always"]
    for containers in ([*spec["containers"], *sidecars], [each for each in initial if each not in sidecars]):
        yield [_demand(each, resource) for each in containers]


def _demand(container: Document, resource: str) -> _Demand:
    stated = container.get("resources") or {}
    request, limit = ((stated.get(kind) or {}).get(resource) for kind in ("requests", "limits"))
    request = limit if request is None else request  # As the API server has it.
    request, limit = (None if each is None else parse(each) for each in (request, limit))
    return _Demand(container, container["name"], resource, request, limit)


def _shares(demands: list[_Demand], each: Bounds, whole: Bounds) -> Iterator[tuple[_Demand, Bounds]]:
    """Each container's bounds, narrowed so that together they stay within the pod's."""
    first, *others = demands
    lacking = whole.least - sum(demand.request or each.default_request or 0 for demand in others)
    floors = [replace(each, least=max(each.least, lacking)), *[each] * len(others)]
    needed = sum(demand.least(bounds) for demand, bounds in zip(demands, floors, strict=True))
    if whole.most is not None and needed > whole.most:
        raise _too_much(first, "the pod", needed, whole)
    for demand, bounds in zip(demands, floors, strict=True):
        narrowed = bounds.within(replace(whole, least=0, most=None))
        if whole.most is not None:
            share = demand.least(bounds) + _rounded((whole.most - needed) // len(demands), demand.resource)
            narrowed = narrowed.within(replace(whole, least=0, most=share))
        yield demand, narrowed


def _amounts(demand: _Demand, bounds: Bounds, wish: Amount) -> tuple[Amount | None, Amount | None]:
    """The request and the limit that the container is to run with."""
    if bounds.most is not None and demand.least(bounds) > bounds.most:
        raise _too_much(demand, f"the container {demand.name}", demand.least(bounds), bounds)
    request = bounds.default_request if demand.request is None else demand.request
    if request is None and (source := bounds.needs_request or bounds.needs_limit):
        request = _unstated_request(demand, bounds, source)
    if request is None:
        return None, None
    request = max(request, bounds.least)
    if demand.limit is not None:
        limit = max(demand.limit, bounds.least)
    elif bounds.default_limit is not None or bounds.needs_limit:
        limit = _chosen_limit(demand, bounds, request, wish)
    else:
        return request, None
    if bounds.ratio and limit > request * bounds.ratio:
        request = min(-_rounded(-math.ceil(limit / bounds.ratio), demand.resource), limit)
    return request, limit


def _unstated_request(demand: _Demand, bounds: Bounds, source: str) -> Amount | None:
    """A request for a container that must have one. Only its user knows what a worker or a sidecar needs."""
    if demand.name in _SMALL_CONTAINERS:
        return min(_SMALL_LIMITS[demand.resource], bounds.ceiling)
    if demand.name != "worker":
        return None
    if demand.resource == "cpu":
        return min(_ONE_THREAD, bounds.ceiling)
    reason = Reason.QUOTA_EXCEEDED if "ResourceQuota" in source else Reason.ADMISSION_REFUSED
    raise DoesNotFitError(
        f"{source} requires pods to state their {demand.resource}: set {demand.advice}", reason
    )


def _chosen_limit(demand: _Demand, bounds: Bounds, request: Amount, wish: Amount) -> Amount:
    """The limit of a container that must have one and states none: the default, if that will do."""
    enough = max(request, _SMALL_LIMITS[demand.resource] if demand.name in _SMALL_CONTAINERS else 0)
    default = bounds.default_limit or 0
    limit = max(default if default >= request else enough, wish)
    if bounds.ratio:
        limit = min(limit, max(enough, _rounded(math.floor(request * bounds.ratio), demand.resource)))
    return min(limit, bounds.ceiling)


def _state(demand: _Demand, request: Amount | None, limit: Amount | None) -> None:
    """Writes the amounts into the container. A limit alone would become the request too, so both are."""
    for kind, stated, amount in (("requests", demand.request, request), ("limits", demand.limit, limit)):
        if amount is not None and (amount != stated or (kind == "requests" and limit != demand.limit)):
            resources = demand.container.get("resources") or {}
            amounts = (resources.get(kind) or {}) | {demand.resource: written(amount)}
            demand.container["resources"] = resources | {kind: amounts}


def _rounded(amount: Amount, resource: str) -> Amount:
    """Rounds down to what people write: thousandths of a CPU, or mebibytes."""
    return amount if resource == "cpu" else amount - amount % parse("1Mi")


def _too_much(demand: _Demand, who: str, needed: Amount, bounds: Bounds) -> DoesNotFitError:
    return DoesNotFitError(
        f"{who} needs {written(needed)} of {demand.resource}, and {bounds.most_by} allows "
        f"{written(bounds.ceiling)} at most: lower {demand.advice}, or have the LimitRange changed"
    )
