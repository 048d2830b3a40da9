import json

import pytest

from tests.unit.operator.builders import TRACKER, built, job
from xgbjob.cluster import download_pod
from xgbjob.cluster.files import StoredFiles
from xgbjob_api import limits, reader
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


def test_the_download_pod_meets_a_limit_range_and_states_what_a_quota_counts():
    bounds = {"min": {"cpu": "50m"}, "max": {"memory": "900Mi"}, "maxLimitRequestRatio": {"memory": "2"}}
    limit_range = {"metadata": {"name": "bounds"}, "spec": {"limits": [{"type": "Container"} | bounds]}}
    hard = {"hard": {"limits.cpu": "2"}}
    quota = {"metadata": {"name": "team"}, "spec": hard, "status": hard}
    (container,) = limits.fit(pod_of(), [limit_range], [quota], tracker_memory="1Gi")["spec"]["containers"]
    assert container["resources"] == {
        "requests": {"cpu": "50m", "memory": "256Mi"},
        "limits": {"cpu": "500m", "memory": "512Mi"},
    }
