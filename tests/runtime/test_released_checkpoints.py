"""Checkpoints that release 0.1.0 left half-finished, from `tests/released/record_checkpoints.py`."""

import os
import re
import shutil

import pandas as pd
import pytest
import xgboost

from tests.released.record_checkpoints import FIXTURES, JOBS, MODIFIED, ROUNDS, STOPPED_AT
from tests.runtime.jobs import manifest, run
from xgbjob_api.spec import JobSpec
from xgbjob_worker.federated.release import RELEASE
from xgbjob_worker.journal import unpack
from xgbjob_worker.peers import Alone
from xgbjob_worker.tasks import parameters
from xgbjob_worker.tasks.device import Device
from xgbjob_worker.tasks.task import Workplace
from xgbjob_worker.tasks.train import Train
from xgbjob_worker.tasks.trees import concatenate

oldest = pytest.mark.skipif(xgboost.__version__ != RELEASE, reason=f"recorded with XGBoost {RELEASE}")
newest = pytest.mark.skipif(xgboost.__version__ == RELEASE, reason="recorded with the newest XGBoost")


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("round-*.zip")}


def start(name, folder, *, stored=True, edit=None, **changes):
    """Runs a recorded job again, which must leave what was stored as it is."""
    shutil.copytree(FIXTURES / "data", folder / "data")
    if edit:
        edit(folder / "data")
    for path in (folder / "data").iterdir():
        os.utime(path, (MODIFIED, MODIFIED))
    home = folder / "xgbjob-runs" / name
    if stored:
        shutil.copytree(FIXTURES / "home" / name, home)
    before = files_in(home)
    done = run(manifest(JOBS[name][1] | changes, name), folder, "--claim", f"data={folder}/data").succeeded()
    assert before.items() <= files_in(home).items()
    return done


def resumed_at(job):
    return {int(number) for number in re.findall(r"Resuming after round (\d+)", job.log)}


def why_afresh(job):
    assert not resumed_at(job)
    (warning,) = (warning for warning in job.status["warnings"] if "starts afresh" in warning)
    assert warning in job.report["warnings"]
    return warning


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("plain", marks=newest),
        *(pytest.param(n, marks=oldest) for n in ("only-auc", "wide", "federated")),
    ],
)
def test_it_resumes_at_its_round_and_ends_as_an_unbroken_job_does(name, tmp_path):
    resumed, unbroken = start(name, tmp_path / "resumed"), start(name, tmp_path / "unbroken", stored=False)
    assert (resumed_at(resumed), resumed_at(unbroken)) == ({STOPPED_AT}, set())
    assert resumed.sha256 == unbroken.sha256
    assert resumed.status.get("warnings") == unbroken.status.get("warnings")
    for key, values in unbroken.report["history"].items():
        assert resumed.report["history"][key] == pytest.approx(values, rel=1e-7)


@newest
@pytest.mark.parametrize(("name", "workers"), [("plain", 3), ("only-auc", 2)])
def test_it_resumes_on_other_workers_or_a_newer_xgboost(name, workers, tmp_path):
    done = start(name, tmp_path, workers=workers)
    assert resumed_at(done) == {STOPPED_AT}
    (first,) = (FIXTURES / "home" / name).glob("*/checkpoints/round-00000008.zip")
    stored = xgboost.Booster(
        model_file=concatenate([s.model for s in unpack(first.read_bytes())[0]]).encode()
    )
    model, rows = xgboost.Booster(model_file=done.model_path), [[x, x % 3] for x in range(10, 99)]
    assert model.num_boosted_rounds() == ROUNDS
    assert (model[:8].inplace_predict(rows) == stored.inplace_predict(rows)).all()


@oldest
def test_it_is_not_used_for_other_rows_in_a_file_of_the_same_size_and_time(tmp_path):
    def edit(folder):
        table = pd.read_csv(folder / "rows.csv", dtype=str)
        table.assign(late=table.late[::-1].to_numpy()).to_csv(folder / "rows.csv", index=False)

    done = start("only-auc", tmp_path / "again", edit=edit)
    assert "shows that the rows are the same" in why_afresh(done)
    assert done.sha256 == start("only-auc", tmp_path / "fresh", stored=False, edit=edit).sha256


@oldest
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("cox", "grew their trees on several ranks"),
        ("versions", "their trees were grown on other rows"),
        ("addresses", "read the same files as other rows or columns"),
    ],
)
def test_it_is_kept_but_not_used_where_that_release_was_wrong(name, cause, tmp_path):
    assert cause in why_afresh(start(name, tmp_path))


def test_what_we_add_to_the_parameters_is_no_part_of_the_fingerprint(tmp_path, monkeypatch):
    def fingerprint():
        spec = JobSpec.model_validate(JOBS["plain"][1])
        return Train(spec, Workplace(Device(), 1, tmp_path)).load(Alone()).fingerprint

    monkeypatch.setenv("XGBJOB_CLAIM_MOUNTS", str(FIXTURES))
    before = fingerprint()
    monkeypatch.setattr(parameters, "RUNTIME", {"validate_parameters": True})
    assert fingerprint() == before
    assert before.value.startswith("e8bb9ed75a63"), "checkpoints are stored under it"
