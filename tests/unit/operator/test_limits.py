"""Pods under LimitRanges and quotas. tests/cluster/test_limits.py has the API server judge some of them."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.operator.api_server import run_async
from tests.unit.operator.builders import TRACKER, WORKER, built, job
from tests.unit.operator.test_reconcile import started
from xgbjob_api.limit_ranges import required_by
from xgbjob_api.limits import DoesNotFitError, fit
from xgbjob_api.quantity import parse, written

SAGEMAKER = {"train": None, "data": {}, "script": {"command": ["train"], "convention": "sagemaker"}}


def limit_range(*items, name="team", **container):
    limits = [*([{"type": "Container"} | container] if container else []), *items]
    header = {"apiVersion": "v1", "kind": "LimitRange"}
    return header | {"metadata": {"name": name, "namespace": "ml"}, "spec": {"limits": limits}}


def quota(*counted, **scopes):
    return {"metadata": {"name": "budget"}, "spec": {"hard": dict.fromkeys(counted, "99")} | scopes}


def containers(pod):
    return [*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())]


def stated(pod, resource):
    return {
        each["name"]: tuple(each["resources"].get(kind, {}).get(resource) for kind in ("requests", "limits"))
        for each in containers(pod)
    }


@pytest.mark.parametrize(
    ("quantity", "amount", "text"),
    [
        ("1500m", 1500, "1500m"),
        (0.5, 500, "500m"),
        ("1e3", 10**6, "1000"),
        ("0", 0, "0"),
        ("100u", 1, "1m"),
        ("1.5Gi", 1536 * 2**20 * 1000, "1536Mi"),
        ("1E", 10**21, "976562500000000Ki"),
        ("2k", 2 * 10**6, "2000"),
    ],
)
def test_quantities(quantity, amount, text):
    assert (parse(quantity), written(amount)) == (amount, text)


@pytest.mark.parametrize(
    ("bounds", "resource", "worker", "tracker"),
    [
        ({"default": {"cpu": "1"}}, "cpu", ("4", "4"), ("100m", "1")),
        ({"default": {"cpu": "50m"}}, "cpu", ("4", "4"), ("100m", "500m")),
        ({"default": {"cpu": "8"}}, "cpu", ("4", "8"), ("100m", "8")),
        ({"min": {"cpu": "250m"}}, "cpu", ("4", None), ("250m", None)),
        (
            {"default": {"cpu": "16"}, "maxLimitRequestRatio": {"cpu": "2"}},
            "cpu",
            ("4", "8"),
            ("250m", "500m"),
        ),
        ({"default": {"memory": "128Mi"}}, "memory", ("2Gi", "2Gi"), ("256Mi", "512Mi")),
        ({"min": {"memory": "3Gi"}}, "memory", ("3Gi", "3Gi"), ("3Gi", None)),
        ({"default": {"ephemeral-storage": "1Gi"}}, "ephemeral-storage", ("50Gi", "50Gi"), (None, None)),
        ({"default": {"memory": "1Gi"}}, "cpu", ("4", None), ("100m", None)),
    ],
)
def test_a_container_gets_what_it_asks_for_within_the_range(bounds, resource, worker, tracker):
    asking = job(resources={"cpu": 4, "memory": "2Gi", "scratch": "50Gi"})
    pods = (fit(built(asking, each), [limit_range(**bounds)], []) for each in (WORKER, TRACKER))
    assert [stated(pod, resource) for pod in pods] == [{"worker": worker}, {"tracker": tracker}]


def test_the_tracker_may_have_a_workers_memory_unless_that_would_cost_quota():
    def limit(ranges, quotas):
        return stated(fit(built(job(), TRACKER), ranges, quotas, tracker_memory="8Gi"), "memory")["tracker"][
            1
        ]

    small = [limit_range(default={"memory": "300Mi"}, max={"memory": "6Gi"})]
    assert limit(small, []) == "6Gi"
    assert limit(small, [quota("limits.memory")]) == "300Mi"
    assert limit([], [quota("requests.memory")]) is None


def test_a_quota_on_limits_gives_each_of_our_containers_one():
    pod = fit(
        built(job(resources={"memory": "2Gi"}, **SAGEMAKER)), [], [quota("limits.cpu", "limits.memory")]
    )
    assert stated(pod, "cpu") == {
        "worker": ("1", "1"),
        "agent": ("50m", "500m"),
        "xgbjob-hosts": ("50m", "500m"),
    }
    assert stated(pod, "memory")["agent"] == ("256Mi", "512Mi")


def priority(operator, *values):
    term = {"scopeName": "PriorityClass", "operator": operator} | ({"values": values} if values else {})
    return {"scopeSelector": {"matchExpressions": [term]}}


@pytest.mark.parametrize(
    ("scopes", "covered"),
    [
        ({"scopes": ["NotTerminating", "NotBestEffort"]}, True),
        ({"scopes": ["Terminating"]}, False),
        (priority("In", "low"), True),
        (priority("In", "high"), False),
        (priority("NotIn", "high"), True),
        (priority("DoesNotExist"), False),
    ],
)
def test_a_quota_demands_nothing_outside_its_scopes(scopes, covered):
    assert bool(required_by([quota("limits.cpu", **scopes)], {"priorityClassName": "low"})) == covered


@pytest.mark.parametrize(
    ("ranges", "quotas", "words"),
    [
        (
            [limit_range(max={"cpu": "2"})],
            [],
            "worker needs 4 of cpu, and the LimitRange team allows 2 at most",
        ),
        (
            [limit_range({"type": "Pod", "max": {"cpu": "4"}})],
            [],
            "the pod needs 4050m of cpu, and the LimitRange team",
        ),
        ([], [quota("memory")], "the ResourceQuota budget requires .* set spec.resources.memory"),
    ],
)
def test_what_cannot_fit_is_refused_by_name(ranges, quotas, words):
    with pytest.raises(DoesNotFitError, match=words):
        fit(built(job(resources={"cpu": 4}, **SAGEMAKER)), ranges, quotas)


@pytest.mark.parametrize("resources", ["lots", {"limits": {"cpu": "lots"}}, {"requests": ["cpu"]}])
def test_a_malformed_template_is_left_for_the_api_server_to_name(resources):
    pod = built(job(template={"spec": {"containers": [{"name": "worker", "resources": resources}]}}))
    assert fit(pod, [limit_range(default={"cpu": "1"})], []) == pod


@st.composite
def stored_items(draw, kind):
    """An item of a LimitRange for CPUs, with the defaults that the API server derives."""
    amounts = sorted(draw(st.lists(st.integers(10, 6000), min_size=4, max_size=4)))
    item = dict(zip(("min", "defaultRequest", "default", "max"), amounts, strict=True))
    item["maxLimitRequestRatio"] = draw(st.integers(1000, 5000))
    item = {key: value for key, value in item.items() if draw(st.booleans())}
    for key, source in (("default", "max"), ("defaultRequest", "default"), ("defaultRequest", "min")):
        if source in item:
            item.setdefault(key, item[source])
    kept = (key for key in item if kind == "Container" or not key.startswith("default"))
    return {"type": kind} | {key: {"cpu": f"{item[key]}m"} for key in kept}


def holds(item, request, limit):
    least, most, ratio = (
        item.get(key) and parse(item[key]["cpu"]) for key in ("min", "max", "maxLimitRequestRatio")
    )
    return (
        (not least or (request or 0) >= least)
        and (not most or bool(limit and limit <= most))
        and (not ratio or bool(request and limit and Fraction(limit, request) <= Fraction(ratio, 1000)))
        and (not limit or request <= limit)
    )


@settings(derandomize=True, max_examples=150, deadline=None)
@given(stored_items("Container"), stored_items("Pod"), st.none() | st.integers(1, 6000), st.booleans())
def test_a_pod_is_admitted_with_its_request_unless_that_is_over_a_maximum(each, whole, cpu, script):
    asking = job(resources={"cpu": cpu and f"{cpu}m"}, **(SAGEMAKER if script else {}))
    try:
        pod = fit(built(asking), [limit_range(each, whole)], [])
    except DoesNotFitError as error:
        needed, allowed = (parse(str(error).split(f"{verb} ")[1].split()[0]) for verb in ("needs", "allows"))
        assert needed > allowed
        assert allowed in [parse(item["max"]["cpu"]) for item in (each, whole) if "max" in item]
        return
    defaults = [each.get(key, {}).get("cpu") for key in ("defaultRequest", "default")]
    amounts = {
        name: [
            (own or default) and parse(own or default) for own, default in zip(pair, defaults, strict=True)
        ]
        for name, pair in stated(pod, "cpu").items()
    }
    assert all(holds(each, *pair) for pair in amounts.values())
    assert (amounts["worker"][0] or 0) >= (cpu or 0)
    initial = amounts.pop("xgbjob-hosts", (0, 0))
    totals = [max(sum(pair[side] or 0 for pair in amounts.values()), initial[side] or 0) for side in (0, 1)]
    assert holds(whole, *totals)


@run_async
async def test_a_job_over_the_maximum_waits_with_no_pod_at_all():
    async with started() as operator:
        pods = operator.server.all("pods")
        operator.server.add(limit_range(max={"cpu": "2"}))
        operator.submit("big", resources={"cpu": 4})
        await operator.reconcile("big")
        status = operator.status("big")
        assert (status["phase"], status["reason"]) == ("Pending", "AdmissionRefused")
        assert "LimitRange team" in status["message"]
        assert operator.server.all("pods") == pods
