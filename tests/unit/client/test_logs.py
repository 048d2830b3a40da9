"""How `xgbjob logs` merges the logs of the pods that exist with what is kept of the others."""

from datetime import UTC, datetime

import pytest

from xgbjob.cluster import kept_logs, logs
from xgbjob.cluster.files import HERE
from xgbjob.errors import ClusterError
from xgbjob_api.job import XGBoostJob

SECOND = "2026-01-01T00:00:0"
KEPT = f"""\
{SECOND}1.000000Z worker-0.0 first
{SECOND}2.000000Z worker-0.0 second
{SECOND}2.500000Z tracker.0 starts
{SECOND}5.000000Z worker-0.1 again
"""
LOSS = {
    "replica": "worker-0",
    "attempt": 0,
    "reason": "Evicted",
    "message": "worker-0 was lost",
    "time": datetime(2026, 1, 1, 0, 0, 3, tzinfo=UTC),
}


def pod(role, attempt):
    labels = {"xgbjob.dev/role": role, "xgbjob.dev/attempt": str(attempt)}
    labels |= {"xgbjob.dev/index": "0"} if role == "worker" else {}
    metadata = {"namespace": "ml", "name": f"{role}-{attempt}", "labels": labels}
    return {"metadata": metadata, "spec": {}, "status": {"phase": "Running"}}


class Cluster:
    """The API server of a job whose worker has been replaced. Commands run on this machine."""

    def __init__(self):
        self.logs = {"tracker-0": f"{SECOND}2.500000100Z starts", "worker-1": f"{SECOND}5.000000100Z again"}
        self.may_exec, self.commands = True, 0

    def request(self, method, path, *_, **__):
        if (method, path) != ("GET", "/api/v1/namespaces/ml/pods"):
            raise ClusterError("forbidden", 403)
        return {"items": [pod("tracker", 0), pod("worker", 1)]}

    def lines(self, path, **_):
        if (log := self.logs.get(path.split("/")[-2])) is None:
            raise ClusterError("the node does not answer", 500)
        return [log.encode()]

    def execute(self, path, container, command, output):
        if not self.may_exec:
            raise ClusterError("forbidden", 403)
        self.commands += 1
        HERE.execute(command, output)


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setenv("XGBJOB_CLAIM_MOUNTS", str(tmp_path))
    ledger = {"workers": [1], "started": ["tracker", "worker-0"], "losses": [LOSS]}
    spec = {"data": {"train": "/rows.csv", "label": "y"}, "train": {"rounds": 9}}
    job = XGBoostJob.stored(
        {
            "metadata": {"name": "a", "namespace": "ml", "uid": "uid"},
            "spec": spec,
            "status": {"phase": "Running", "images": {"worker": "w", "tracker": "t"}, "ledger": ledger},
        }
    )
    (folder := tmp_path / "a-checkpoints/a/.jobs/logs").mkdir(parents=True)
    (folder / "uid.0.log").write_text(KEPT)
    (folder / "earlier.0.log").write_text(KEPT.replace("first", "of an earlier job"))
    return job


def test_each_line_comes_once_from_its_pod_or_from_what_is_kept(job):
    cluster = Cluster()
    del cluster.logs["worker-1"]
    assert list(map(str, logs.read(cluster, job, None, kept=True))) == [
        "[worker-1] cannot read this log: the node does not answer",
        "[worker-0] first",
        "[worker-0] second",
        "[tracker] starts",
        "[worker-0] --- Evicted: worker-0 was lost",
        "[worker-0.1] again",
    ]


def test_a_viewer_gets_the_live_lines_the_causes_and_a_note(job):
    cluster = Cluster()
    cluster.may_exec = False
    note, *lines = logs.read(cluster, job, None, kept=True)
    assert (note.time, "the role edit" in note.text) == ("", True)
    assert [line.text for line in lines] == ["starts", "--- Evicted: worker-0 was lost", "again"]


def test_nothing_is_fetched_while_every_attempt_has_its_pod(job):
    cluster = Cluster()
    assert len(logs.read(cluster, job, None, kept=False)) == 2
    first = job.replace(status=job.status.replace(ledger=job.status.ledger.replace(workers=[])))
    assert kept_logs.attempts_of(first) == {("tracker", 0)}
    assert len(logs.read(cluster, first, None, kept=True)) == 2
    assert cluster.commands == 0
