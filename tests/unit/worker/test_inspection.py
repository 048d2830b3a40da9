"""What the inspector says of a claim. `Nothing` has it deleted."""

import os
import shutil
from pathlib import Path

import pytest

from tests.unit.worker.saves import DISK_WRITES, Fault, Job, downloaded, kill, parts
from xgbjob_api.claims import Holds
from xgbjob_worker.inspection import inspect
from xgbjob_worker.output.commit import digest
from xgbjob_worker.storage import Folder

RELEASED = Path(__file__).parents[2] / "released/fixtures"
CLAIM, WORK = "a-checkpoints", "a/0123456789ab"
OUTPUT = f"pvc://{CLAIM}/{WORK}/output"
LEFT_BY_ANY_JOB = [
    "a/.jobs/uid.json",
    "a/.jobs/logs/uid.0.log",
    "a/.uploads/uid/report.json",
    "a/.fingerprint.json",
    f"{WORK}/checkpoints/.0123456789abcdef.tmp",
    "lost+found/1",
]


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("XGBJOB_CLAIM_MOUNTS", str(tmp_path))
    for name in LEFT_BY_ANY_JOB:
        Folder(f"pvc://{CLAIM}").write(name, b"x")
    return tmp_path / CLAIM


def test_logs_uploads_and_results_that_were_never_committed_are_nothing():
    Job("predict", OUTPUT, "a", files=parts(2)).start().stage()
    assert inspect(CLAIM).holds is Holds.NOTHING


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        (f"{WORK}/checkpoints/round-00000001.zip", Holds.CHECKPOINTS),
        (f"{WORK}/checkpoints/.xgbjob-of-a-script/report.json", Holds.CHECKPOINTS),
        (f"{WORK}/output/predictions/part-000000.parquet", Holds.FILES),
        (".mine", Holds.FILES),
        ("a/.mine/report.json", Holds.FILES),
    ],
)
def test_any_other_file_counts(name, holds):
    Folder(f"pvc://{CLAIM}").write(name, b"abc")
    assert (inspect(CLAIM).holds, inspect(CLAIM).size_bytes) == (holds, 3)


def test_a_claim_that_is_not_mounted_is_not_empty():
    with pytest.raises(FileNotFoundError):
        inspect("another")


@pytest.mark.parametrize("task", ["train", "predict", "evaluate", "script"])
def test_results_count_from_the_instant_that_a_reader_would_get_them(root, task):
    for step in range(1000):
        shutil.rmtree(root / WORK, ignore_errors=True)
        job = Job(task, OUTPUT, "a", files=parts(1) if task in ("predict", "script") else ()).start().stage()
        with (fault := Fault([each for each in DISK_WRITES if each[0] is not os], step, kill)).armed():
            job.conclude()
        found = inspect(CLAIM)
        assert found.holds is (Holds.RESULTS if downloaded(OUTPUT) else Holds.NOTHING)
        if not fault.struck:
            break
    assert (found.results.uid, found.results.task, found.results.output) == (job.assignment.uid, task, OUTPUT)


def test_the_newest_results_of_the_claims_own_name_are_found_and_a_rejection_comes_last(root):
    older, newer = (Job("train", f"pvc://{CLAIM}/{work}", "a", work=work).run() for work in ("z", "b"))
    os.utime(root / "z/report.json", (0, 0))
    Job("train", f"pvc://{CLAIM}/c", "stranger").run()
    Job("train", f"pvc://{CLAIM}/d", "a", require=[{"metric": "validation-rmse", "max": 0}]).run()
    assert inspect(CLAIM).results.model_sha256 == digest(newer.model) != digest(older.model)


def test_the_results_of_release_0_1_0_are_found_with_their_score(root):
    shutil.copytree(RELEASED / "outputs/trained", output := root.parent / "trained-checkpoints/out")
    found = inspect("trained-checkpoints").results
    assert found.output == "pvc://trained-checkpoints/out"
    assert found.model_sha256 == digest((output / "model/model.ubj").read_bytes())
    assert "=" in found.score
