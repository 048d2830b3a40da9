"""Checkpoints that release 0.1.0 left half-finished, from `tests/released/record_checkpoints.py`."""

import json
import os
import re
import shutil

import pandas as pd
import pytest
import xgboost

from tests.released.record_checkpoints import FIXTURES, JOBS, MODIFIED, ROUNDS, STOPPED_AT
from tests.runtime.jobs import manifest, round_of, run
from tests.unit.worker.saves import on_disk
from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting.params import train_params
from xgbjob_worker.boosting.training.segments import forest_of
from xgbjob_worker.checkpoint.archive import unpack
from xgbjob_worker.kinds.federated.release import RELEASE
from xgbjob_worker.kinds.train.task import TrainTask
from xgbjob_worker.peers import Alone
from xgbjob_worker.rank.device import Device
from xgbjob_worker.rank.task import RankContext

oldest = pytest.mark.skipif(xgboost.__version__ != RELEASE, reason=f"recorded with XGBoost {RELEASE}")
newest = pytest.mark.skipif(xgboost.__version__ == RELEASE, reason="recorded with the newest XGBoost")


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("round-*.zip")}


def start(name, folder, **options):
    return attempt(name, folder, **options).succeeded()


def attempt(name, folder, *arguments, stored=True, edit=None, **changes):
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
    done = run(manifest(JOBS[name][1] | changes, name), folder, "--claim", f"data={folder}/data", *arguments)
    assert before.items() <= files_in(home).items()
    return done


def resumed_at(job):
    return {int(number) for number in re.findall(r"Resuming after round (\d+)", job.log)}


def why_declined(job):
    assert not resumed_at(job)
    (warning,) = (warning for warning in job.status["warnings"] if "starts afresh" in warning)
    return warning


def why_afresh(job):
    warning = why_declined(job)
    assert warning in job.report["warnings"]
    return warning


def relabel(folder):
    table = pd.read_csv(folder / "rows.csv", dtype=str)
    table.assign(late=table.late[::-1].to_numpy()).to_csv(folder / "rows.csv", index=False)


def stored_trees(name):
    """The model of the rounds that the release left."""
    full, following = sorted((FIXTURES / "home" / name).glob("*/checkpoints/*.zip"))[-2:]
    return forest_of([*unpack(full.read_bytes())[0], *unpack(following.read_bytes())[0]])[0].load()


def assert_begins_with_stored_trees(done, name):
    model, stored = (
        json.loads(each.save_raw("json"))["learner"]
        for each in (xgboost.Booster(model_file=done.model_path), stored_trees(name))
    )
    trees = model["gradient_booster"]["model"]["trees"]
    assert (len(trees), resumed_at(done)) == (ROUNDS, {STOPPED_AT})
    assert trees[:STOPPED_AT] == stored["gradient_booster"]["model"]["trees"]
    assert model["learner_model_param"]["base_score"] == stored["learner_model_param"]["base_score"]


@oldest
@pytest.mark.parametrize("name", ["only-auc", "wide", "federated"])
def test_it_resumes_at_its_round_and_ends_as_an_unbroken_job_does(name, tmp_path):
    """Only parties end with the same bytes. Other jobs now get their intercept in another way."""
    resumed, unbroken = start(name, tmp_path / "resumed"), start(name, tmp_path / "unbroken", stored=False)
    assert (resumed_at(resumed), resumed_at(unbroken)) == ({STOPPED_AT}, set())
    if name == "federated":
        assert resumed.sha256 == unbroken.sha256
    else:
        assert_begins_with_stored_trees(resumed, name)
    assert resumed.status.get("warnings") == unbroken.status.get("warnings")
    for key, values in unbroken.report["history"].items():
        assert resumed.report["history"][key] == pytest.approx(values, rel=1e-7)


@newest
def test_sampled_trees_stay_as_they_are_and_any_workers_go_on_alike(tmp_path):
    two, three = (start("plain", tmp_path / str(workers), workers=workers) for workers in (2, 3))
    assert_begins_with_stored_trees(two, "plain")
    assert three.status["model"]["treesSha256"] == two.status["model"]["treesSha256"]
    cut = start("plain", tmp_path / "cut", train=JOBS["plain"][1]["train"] | {"rounds": STOPPED_AT})
    for key in ("validation-auc", "validation-logloss"):  # The final figures are computed from the model.
        history = two.report["history"][key]
        assert history[STOPPED_AT - 1] == pytest.approx(cut.status["metrics"][key], rel=1e-7)
        assert history[-1] == pytest.approx(two.status["metrics"][key], rel=1e-7)


@newest
def test_only_one_namespace_resumes_it(tmp_path):
    first = attempt("plain", tmp_path, "-n", "a").succeeded()
    job = manifest(JOBS["plain"][1], "plain")
    job["metadata"]["namespace"] = "b"
    second = run(job, tmp_path, "--claim", f"data={tmp_path}/data").succeeded()
    assert (resumed_at(first), resumed_at(second)) == ({STOPPED_AT}, set())
    assert first.output != second.output
    assert [done.report["job"]["namespace"] for done in (first, second)] == ["a", "b"]


@newest
def test_it_resumes_on_a_newer_xgboost(tmp_path):
    assert_begins_with_stored_trees(start("only-auc", tmp_path), "only-auc")


@oldest
def test_an_averaged_auc_is_recognised_where_that_release_divided_a_piece_otherwise(tmp_path):
    assert resumed_at(start("large-auc", tmp_path)) == {STOPPED_AT}


@oldest
def test_it_is_not_used_for_other_rows_in_a_file_of_the_same_size_and_time(tmp_path):
    done = start("only-auc", tmp_path / "again", edit=relabel)
    assert "shows that the rows are the same" in why_afresh(done)
    assert done.sha256 == start("only-auc", tmp_path / "fresh", stored=False, edit=relabel).sha256


def finished(name, folder):
    return shutil.copytree(FIXTURES / "finished" / name, folder / "out")


@oldest
def test_a_job_that_takes_it_over_replaces_that_releases_output(tmp_path):
    output = finished("only-auc", tmp_path)
    done = start("only-auc", tmp_path, output=output)
    assert (done.output, resumed_at(done)) == (output, {STOPPED_AT})
    assert "model/model.ubj" in done.report["outputs"]


@oldest
def test_a_job_that_declines_it_leaves_that_releases_output(tmp_path):
    output = finished("only-auc", tmp_path)
    done = attempt("only-auc", tmp_path, edit=relabel, output=output)
    assert "other data or parameters" in done.failed("OutputExists")
    assert round_of(done.status) == 0
    assert "shows that the rows are the same" in why_declined(done)
    assert on_disk(output) == on_disk(FIXTURES / "finished/only-auc")


@oldest
def test_so_does_a_party_with_its_copy(tmp_path):
    copy, federated = finished("dropout", tmp_path), JOBS["dropout"][1]["federated"]
    west, east = federated["parties"]
    done = attempt("dropout", tmp_path, federated=federated | {"parties": [west, east | {"output": copy}]})
    assert f"{copy} holds the results of an earlier job of this name" in done.failed("OutputExists")
    assert round_of(done.status) == 0
    assert "cannot be scored again" in why_declined(done)
    assert on_disk(copy) == on_disk(FIXTURES / "finished/dropout")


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
        return TrainTask(spec, RankContext(Device(), 1, tmp_path)).load(Alone()).fingerprint

    monkeypatch.setenv("XGBJOB_CLAIM_MOUNTS", str(FIXTURES))
    before = fingerprint()
    monkeypatch.setattr(train_params, "ADDED_PARAMS", {"validate_parameters": True})
    assert fingerprint() == before
    assert before.value.startswith("e8bb9ed75a63"), "checkpoints are stored under it"
