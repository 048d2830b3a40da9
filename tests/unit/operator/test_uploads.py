"""The objects of a job that was written for `xgbjob run`."""

import pytest

from tests.unit.operator.api_server import run_async
from tests.unit.operator.builders import TRACKER, built, job
from tests.unit.operator.test_reconcile import started
from xgbjob_operator.resources import claims

STARTED = {"images": {"worker": "cpu:1", "tracker": "cpu:1"}}


def upload(mebibytes=1):
    return {"sha256": "0" * 64, "files": 1, "sizeMebibytes": mebibytes}


@pytest.mark.parametrize(
    ("checkpoint", "mebibytes", "size"),
    [({}, 51, "1Gi"), ({}, 1024, "2048Mi"), ({"size": "1G"}, 100, "1054Mi")],
)
def test_the_claim_has_room_for_the_upload(checkpoint, mebibytes, size):
    status = {"images": {"worker": "w", "tracker": "t"}}
    claim = claims.checkpoint_claim(job(status=status, upload=upload(mebibytes), checkpoint=checkpoint))
    assert claim["spec"]["resources"]["requests"]["storage"] == size


@run_async
async def test_a_claim_that_an_earlier_job_has_left_grows_for_a_larger_upload():
    async with started(name="other") as operator:
        operator.server.add(claims.checkpoint_claim(job(status=STARTED)))
        operator.submit(upload=upload(1024))
        await operator.reconcile()
        claim = operator.server.objects["persistentvolumeclaims", "flights-checkpoints"]
        assert claim["spec"]["resources"]["requests"]["storage"] == "2048Mi"


@pytest.mark.parametrize("uploaded", [None, True])
def test_the_tracker_follows_the_workers_only_once_there_can_be_some(uploaded):
    spec = {"data": {"train": "pvc://rows/a.csv"}, "output": "pvc://rows/out", "upload": upload()}
    asked = job(status={"ledger": {"uploaded": uploaded}}, **spec)
    assert ("affinity" in built(asked, TRACKER, one_node_claims=frozenset(["rows"]))["spec"]) == bool(
        uploaded
    )


@run_async
async def test_a_job_that_waits_for_its_upload_reserves_nothing_for_its_workers():
    async with started(workers=2, upload=upload(), scheduling={"gang": "volcano"}) as operator:
        assert list(operator.pods) == ["tracker-0"]
        assert "podgroups" not in {plural for plural, _ in operator.server.objects}


@pytest.mark.parametrize(
    ("path", "kept"),
    [("out", False), ("/tmp/out", False), ("/models-2", False), ("/models/a", True), ("s3://models/a", True)],
)
def test_results_and_checkpoints_never_go_to_the_trackers_own_file_system(path, kept):
    template = {"spec": {"containers": [{"name": "tracker", "volumeMounts": [{"mountPath": "/models/"}]}]}}
    spec = job(output=path, checkpoint={"uri": path}, trackerTemplate=template).spec.on_cluster()
    assert spec.output == spec.checkpoint.uri == (path if kept else None)
