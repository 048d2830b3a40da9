"""What a pod is given against nodes that are dead or cut off."""

from datetime import UTC, datetime

import pytest

from tests.unit.operator.builders import built, job
from xgbjob_api.ledger import Loss
from xgbjob_operator.observed.children import KUEUE_GROUP_LABEL
from xgbjob_operator.resources import nodes

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def loss(reason, node):
    return Loss(replica="worker-0", attempt=0, reason=reason, message="", time=datetime.now(UTC), node=node)


def guarded(*losses, **spec):
    return nodes.guard(built(job(template={"spec": spec})), losses)["spec"]


@pytest.mark.parametrize(
    ("own", "added"),
    [
        ([], [nodes.UNREACHABLE]),
        ([{"key": "spot"}, {"operator": "Exists", "effect": "NoSchedule"}, "invalid"], [nodes.UNREACHABLE]),
        ([{"key": nodes.UNREACHABLE, "effect": "NoExecute", "tolerationSeconds": 600}], []),
        ([{"operator": "Exists"}], []),
    ],
)
def test_a_pod_is_soon_evicted_from_a_dead_node_unless_its_template_says_otherwise(own, added):
    tolerations = guarded(tolerations=own)["tolerations"]
    assert tolerations[: len(own)] == own
    assert [each["key"] for each in tolerations[len(own) :]] == added


def test_a_pod_avoids_only_the_nodes_that_kubernetes_takes_for_sound_and_keeps_its_own_preferences():
    own = {"weight": 1, "preference": {}}
    losses = [loss("Stalled", "b"), loss("Silent", "a"), loss("Silent", "a"), loss("Silent", None)]
    others = [loss("Evicted", "c"), loss("Crashed", "d"), loss("NodeLost", "e")]

    affinity = guarded(*losses, *others, affinity={"nodeAffinity": {PREFERRED: [own]}})["affinity"]

    first, *terms = affinity["nodeAffinity"][PREFERRED]
    assert first == own
    assert [term["preference"]["matchFields"][0]["values"] for term in terms] == [["a"], ["b"]]
    assert "affinity" not in guarded(*others)


def test_a_pod_in_a_kueue_group_keeps_its_shape():
    pod = built(job(), scheduling={"metadata": {"labels": {KUEUE_GROUP_LABEL: "group"}}})
    assert nodes.guard(pod, [loss("Stalled", "a")]) == pod
