"""`xgbjob submit` with local files. The tutorial's test covers the plain case."""

import gzip

import pytest
import yaml

from tests.cluster.driver import ROOT, TIMEOUT, flights
from tests.cluster.test_cli import refusal, xgbjob
from xgbjob import Client, XgbjobError
from xgbjob.cluster.sending import Sender


def test_a_stopped_upload_is_finished_by_submitting_again_through_the_loss_of_the_tracker(
    namespace, tmp_path
):
    """It is submitted suspended, and its tracker must then follow the worker to a ReadWriteOnce claim."""
    rows = gzip.decompress((ROOT / "examples/data/flights.csv.gz").read_bytes())
    (tmp_path / "mine.csv").write_bytes(rows)
    namespace.make_claim("shared")
    job = flights(rounds=5, workers=1, output="pvc://shared/out", runPolicy={"suspend": True})
    job["spec"]["data"] |= {"train": "mine.csv", "test": "pvc://shared/test.csv"}
    (manifest := tmp_path / "job.yaml").write_text(yaml.safe_dump(job))

    assert f"mine.csv ({len(rows):,} bytes)" in xgbjob(namespace, "submit", manifest, "--dry-run").stderr
    assert "submit again to finish the upload" in refusal(namespace, "submit", manifest, "--timeout", "0")
    namespace.wait("flights", lambda status: status.get("reason") == "WaitingForUpload")
    (tracker,) = namespace.pods("flights")
    namespace.path("pvc://shared/test.csv").write_bytes(rows)

    namespace.kubectl("delete", "pod", tracker["metadata"]["name"], "--wait=false")
    namespace.wait("flights", lambda status: status.get("restarts"), "the tracker's replacement")
    assert "uploading: 100%" in xgbjob(namespace, "submit", manifest).stderr
    namespace.wait_phase("flights", "Suspended")
    assert "already exists" in refusal(namespace, "submit", manifest)

    (tmp_path / "mine.csv").unlink()
    namespace.patch("xgbjob", "flights", {"spec": {"runPolicy": {"suspend": False}}})
    assert namespace.wait_phase("flights", "Succeeded")["restarts"] == 1
    assert not list(namespace.path("pvc://flights-checkpoints").rglob(".uploads"))


def test_a_job_that_could_never_get_its_files_is_deleted(namespace, tmp_path, monkeypatch):
    (rows := tmp_path / "rows.csv").write_text("x,y\n1,2\n")
    spec = {"data": {"train": str(rows), "label": "y"}, "train": {"rounds": 1}}
    client = Client(namespace.name, kubeconfig=str(namespace.kubeconfig))
    with pytest.raises(TimeoutError, match="was deleted"):
        client.submit({"metadata": {"generateName": "nightly-"}, "spec": spec}, timeout=0)

    send = Sender.send
    monkeypatch.setattr(Sender, "send", lambda sender: (rows.write_text("x,y\n"), send(sender)))
    with pytest.raises(XgbjobError, match=r"rows\.csv changed during the upload"):
        client.submit({"metadata": {"name": "changing"}, "spec": spec}, timeout=TIMEOUT)
    assert client.list() == []
