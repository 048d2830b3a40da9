"""Jobs of one name in one home: what keeps namespaces apart, and what a job that succeeds prunes."""

import json
import os
import threading
import time
import uuid

import pytest

from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import Report, Stage
from xgbjob_api.spec import JobSpec
from xgbjob_worker.checkpoint.files import CheckpointFiles
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.checkpoint.predecessors import folder_of
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.storage import Folder
from xgbjob_worker.storage.disk import Disk
from xgbjob_worker.tracker.storage import JobStorage
from xgbjob_worker.tracker.stored_state import ABANDONED_SECONDS, StoredState
from xgbjob_worker.tracker.uploads import UploadStore

SPEC = {"data": {"train": "/rows.csv", "label": "y"}, "train": {"rounds": 9}}
ROUNDS = Segment.of(0, [{"train-rmse": 1.0}] * 3, [b"{}"])


def fingerprint(rows):
    return Fingerprint.of({"rows": rows})


class Job:
    """A tracker's storage, opened for some rows, after the job has written a checkpoint."""

    def __init__(self, home, namespace, rows=1, **spec):
        spec = JobSpec.model_validate(SPEC | spec)
        job = Assignment(name="job", namespace=namespace, uid=str(uuid.uuid4()), spec=spec, home=str(home))
        self.assignment = job
        self.stored, lock = StoredState(job, 0), threading.RLock()
        changed = threading.Condition(lock)
        self.storage = JobStorage(job, self.stored, lock, changed.notify_all)
        self.storage.open(fingerprint(rows), resumable=True)
        self.resumed = self.storage.round
        with lock:
            self.storage.checkpoints.add(ROUNDS)
            assert changed.wait_for(lambda: self.storage.caught_up, 30)
        self.stored.store().result()
        self.checkpoint = Disk(self.storage.checkpoints.newest.uri).path
        self.state = Disk(f"{job.folder}/.jobs/{job.uid}.json").path

    def succeed(self):
        self.storage.prune()
        self.stored.store(Report(stage=Stage.SUCCEEDED)).result()
        return self


def stored_earlier(home, rows=1):
    """The folder of checkpoints that say nothing of their namespace."""
    folder = folder_of(Folder(f"{home}/job"), fingerprint(rows).value)
    CheckpointFiles(folder / "checkpoints", fingerprint(rows).value, 1).save([ROUNDS])
    return folder


def report(namespace, rows=1):
    owner = {"name": "job", "namespace": namespace, "uid": "old", "fingerprint": fingerprint(rows).value}
    return json.dumps({"formatVersion": 1, "job": owner, "task": "train", "outputs": {}}).encode()


@pytest.mark.parametrize("inner", ["", "/{namespace}", "/{name}"])
def test_a_job_resumes_and_prunes_only_in_its_namespace(tmp_path, inner):
    home = f"{tmp_path}{inner}"
    first, other = Job(home, "a").succeed(), Job(home, "b").succeed()
    assert (first.resumed, other.resumed, Job(home, "a").succeed().resumed) == (0, 0, 3)
    assert "{" not in str(first.checkpoint)
    Job(home, None, rows=2).succeed()
    last = Job(home, "a", rows=3).succeed()
    assert [job.checkpoint.exists() for job in (first, other, last)] == [False, True, True]
    assert [job.state.exists() for job in (first, other, last)] == [False, True, True]


def test_a_folder_that_is_named_after_a_namespace_is_not_taken_by_another(tmp_path):
    Job(tmp_path / "{namespace}", "a").succeed()
    assert Job(tmp_path / "a", "b").resumed == 0


@pytest.mark.parametrize("inner", ["", "/{name}"])
def test_earlier_checkpoints_go_to_the_first_namespace_that_comes(tmp_path, inner):
    home = f"{tmp_path}{inner}"
    stored_earlier(home)
    jobs = [Job(home, namespace).succeed() for namespace in "aba"]
    assert [job.resumed for job in jobs] == [3, 0, 3]
    for namespace in ("b", None, "a"):
        assert jobs[0].checkpoint.exists()
        Job(home, namespace, rows=2).succeed()
    assert not jobs[0].checkpoint.parents[1].joinpath("checkpoints").exists()


@pytest.mark.parametrize("beside", [True, False], ids=["default output", "named output"])
def test_earlier_checkpoints_go_to_the_namespace_that_their_report_names(tmp_path, beside):
    folder = stored_earlier(tmp_path)
    output = folder / "output" if beside else Folder(f"{tmp_path}/model")
    output.write("report.json", report("b"))
    checkpoint = {"round": 3, "uri": f"{folder.uri}/checkpoints/a.zip", "time": "2025-01-01T00:00:00Z"}
    final = {"stage": "Succeeded", "output": output.uri, "checkpoint": checkpoint}
    Folder(f"{tmp_path}/job/.jobs").write("old.json", json.dumps({"final": final}).encode())
    assert [Job(tmp_path, namespace).resumed for namespace in "ab"] == [0, 3]


def test_a_namespace_goes_on_from_a_run_that_had_none(tmp_path):
    Job(tmp_path, None)
    assert Job(tmp_path, "a").resumed == 3


@pytest.mark.parametrize("namespace", ["a", None])
def test_checkpoints_of_an_unknown_namespace_are_never_pruned(tmp_path, namespace):
    folder = stored_earlier(tmp_path)
    Job(tmp_path, namespace, rows=2).succeed()
    assert (folder / "checkpoints").names()


def test_pruning_takes_a_scripts_whole_folder_and_leaves_outputs(tmp_path):
    old = Job(tmp_path, "a").succeed()
    folder = Folder(str(old.checkpoint.parents[1]))
    for name in ("checkpoints/call-2/x.1", "checkpoints/.xgbjob/copied", "output/model/model.ubj"):
        folder.write(name, b"x")
    Job(tmp_path, "a", rows=2).succeed()
    assert folder.walk() == ["output/model/model.ubj"]
    assert not old.checkpoint.parent.exists()


def test_a_job_that_may_be_running_keeps_its_checkpoints_until_it_is_long_silent(tmp_path):
    running, ended = Job(tmp_path, "a"), Job(tmp_path, "a", rows=2).succeed()
    Job(tmp_path, "a", rows=3).succeed()
    assert (running.checkpoint.exists(), running.state.exists()) == (True, True)
    assert not ended.checkpoint.exists()
    os.utime(running.state, (time.time() - ABANDONED_SECONDS - 1,) * 2)
    Job(tmp_path, "a", rows=3).succeed()
    assert (running.checkpoint.exists(), running.state.exists()) == (False, False)


@pytest.mark.parametrize("state", [b"{}", b'{"folders": []}', b"damaged"])
def test_a_job_that_has_not_said_what_it_uses_may_need_anything(tmp_path, state):
    old = Job(tmp_path, "a").succeed()
    old.state.with_name("loading.json").write_bytes(state)
    Job(tmp_path, "a", rows=2).succeed()
    assert old.checkpoint.exists()


def test_on_its_own_claim_no_other_job_can_be_running(tmp_path, monkeypatch):
    monkeypatch.setenv("XGBJOB_CLAIM_MOUNTS", str(tmp_path))
    deleted, earlier = Job("pvc://own", "a"), stored_earlier("pvc://own", rows=2)
    assert deleted.checkpoint.parents[2] == tmp_path / "own/job"
    Job("pvc://own", "a", rows=3).succeed()
    assert (deleted.checkpoint.exists(), deleted.state.exists()) == (False, False)
    assert not Disk(earlier.uri).path.exists()


def test_a_checkpoint_that_the_job_reads_is_kept(tmp_path):
    old = Job(tmp_path, "a").succeed()
    Job(tmp_path, "a", rows=2, train={"rounds": 1, "initialModel": str(old.checkpoint)}).succeed()
    assert old.checkpoint.exists()


def test_a_pruning_that_fails_is_no_error_and_leaves_nothing_to_resume_from(tmp_path, monkeypatch, caplog):
    def refuse(_):
        raise PermissionError("cannot delete")

    Job(tmp_path, "a").succeed()
    job = Job(tmp_path, "a", rows=2)
    with monkeypatch.context() as patch:
        patch.setattr(Disk, "delete", refuse)
        job.succeed()
    assert "left to the next job: cannot delete" in caplog.text
    assert Job(tmp_path, "a").resumed == 0


def test_an_upload_stays_while_its_job_may_be_running_elsewhere(tmp_path):
    ended, running, own = Job(tmp_path, "a").succeed(), Job(tmp_path, "a", 2), Job(tmp_path, "a", 3)
    uploads = Folder(own.assignment.folder) / ".uploads"
    for job in (ended, running, own):
        (uploads / job.assignment.uid).write("part-00000", b"rows")
    UploadStore(own.assignment).remove()
    assert [path.name for path in Disk(uploads.uri).path.iterdir()] == [running.assignment.uid]
