import json
import random

import pytest

from tests.unit.operator.builders import TRACKER, built, job
from xgbjob.cluster import download_pod, pod_resources
from xgbjob.cluster.files import StoredFiles
from xgbjob.kube.connection import parse_quantity
from xgbjob_api import reader
from xgbjob_api.mesh import NO_MESH

STARTED = {"images": {"worker": "gpu:1", "tracker": "cpu:1"}}


def pod_of(status=None, **spec):
    template = StoredFiles.of(None, job(status=STARTED | (status or {}), **spec)).template
    return download_pod.build(template, ["models"], None)


def test_the_download_pod_is_marked_as_the_tracker_was():
    """Admission policies and the injectors of credentials go by labels and annotations."""
    marks = {"labels": {"team": "ml"}, "annotations": {"example.com/role": "models"}}
    metadata = pod_of(labels={"cost": "7"}, trackerTemplate={"metadata": marks})["metadata"]
    assert metadata["labels"]["cost"] == "7"
    for field, wanted in marks.items():
        assert wanted.items() < metadata[field].items()


def test_the_download_pod_stays_out_of_every_mesh_that_the_tracker_does():
    for pod in (built(job(), TRACKER), pod_of()):
        for field, opt_outs in NO_MESH.items():
            assert opt_outs.items() <= pod["metadata"][field].items()


def test_the_download_pod_follows_the_charts_defaults_and_leaves_ids_to_the_cluster():
    defaults = {"trackerTemplate": {"spec": {"nodeSelector": {"pool": "steady"}}}}
    spec = pod_of({"defaults": defaults, "clusterAssignsIds": True})["spec"]
    assert (spec["nodeSelector"], "runAsUser" in spec["securityContext"]) == ({"pool": "steady"}, False)


def test_a_claim_records_the_image_and_placement_and_none_of_the_credentials():
    mount = {"name": "keys", "mountPath": "/keys"}
    tracker = {"name": "tracker", "env": [{"name": "B", "value": "hush"}], "volumeMounts": [mount]}
    volumes = [{"name": "keys", "secret": {"secretName": "hush"}}]
    template = {"spec": {"tolerations": [{"key": "spot"}], "containers": [tracker], "volumes": volumes}}
    spec = {"env": [{"name": "A", "value": "hush"}], "trackerTemplate": template}
    assert json.dumps(pod_of(**spec)).count("hush") == 3

    recorded = reader.for_claims(job(status=STARTED, **spec))
    assert "hush" not in json.dumps(recorded)
    assert recorded["spec"]["tolerations"] == [{"key": "spot"}]
    assert recorded["spec"]["containers"][0]["image"] == "cpu:1"
    assert reader.recorded({"metadata": {"annotations": reader.annotation(recorded)}}) == recorded


@pytest.mark.parametrize("text", ["", "7", "{}", '{"metadata": {}, "spec": {"containers": 1}}'])
def test_a_damaged_template_counts_as_none(text):
    assert reader.recorded({"metadata": {"annotations": {reader.READER_ANNOTATION: text}}}) is None


@pytest.mark.parametrize(("resource", "unit"), [("cpu", "m"), ("memory", "Mi")])
def test_the_pods_resources_meet_any_limit_range(resource, unit):
    draw = random.Random(0)
    for _ in range(300):
        least, most = sorted(draw.randint(1, 4000) for _ in range(2))
        stated = {
            "min": f"{least}{unit}",
            "max": f"{most}{unit}",
            "maxLimitRequestRatio": draw.choice(["1", "1500m", "3", "10"]),
        }
        stated = dict(draw.sample(sorted(stated.items()), draw.randint(0, 3)))
        bounds = [
            {"type": draw.choice(["Pod", "Container"]), key: {resource: value}}
            for key, value in stated.items()
        ]
        wanted = draw.choice([{}, {"requests": {resource: "2"}}, {"limits": {resource: f"300{unit}"}}])
        fitted = pod_resources.fit(wanted, [{"spec": {"limits": bounds}}], [])
        request, limit = (parse_quantity(fitted[kind][resource]) for kind in ("requests", "limits"))
        assert parse_quantity(stated.get("min", 0)) <= request <= limit
        assert limit <= parse_quantity(stated.get("max", "1Ei"))
        assert limit <= request * parse_quantity(stated.get("maxLimitRequestRatio", "1Ei"))


def test_the_pod_shrinks_into_what_a_quota_has_left_but_no_further_than_it_can_work():
    hard = {"limits.cpu": "2", "limits.memory": "4Gi"}
    quota = {"status": {"hard": hard, "used": {"limits.cpu": "1750m", "limits.memory": "4Gi"}}}
    assert pod_resources.fit({}, [], [quota])["limits"] == {"cpu": "250m", "memory": str(192 << 20)}
