"""A search's trials and model follow from its spec, whatever befalls it."""

import json
import os
import random
import signal

import pyarrow.parquet as pq
import pytest
import yaml

from tests.runtime.jobs import LocalJob, run
from tests.runtime.searches import ThreadedTask
from tests.runtime.test_any_layout import BINARY, FEATURES, TABLE
from xgbjob_api.protocol.launch import Assignment
from xgbjob_worker.boosting.training.matrices import RowSplitMatrixBuilder
from xgbjob_worker.errors import JobError
from xgbjob_worker.output.completion import find_committed

SPACE = {
    "max_depth": {"min": 1, "max": 5},
    "learning_rate": {"min": 0.3, "max": 1, "log": True},
    "subsample": {"min": 0.5, "max": 1},
    "grow_policy": {"values": ["depthwise", "lossguide"]},
}
STUMPS = BINARY | {"max_depth": 1}
ONE_SPLIT, FOLDS = {"validation": 0.3, "test": 0.1}, {"folds": 2, "stratify": True, "test": 0.1}


@pytest.fixture
def spec(tmp_path):
    TABLE.to_parquet(path := tmp_path / "rows.parquet")

    def spec(split=ONE_SPLIT, rounds=14, **tune):
        return {
            "data": {"train": str(path), "features": FEATURES, "label": "sign", "split": split},
            "train": {"rounds": rounds, "params": STUMPS, "earlyStopping": {"rounds": 4}},
            "tune": {"trials": 4, "space": SPACE} | tune,
        }

    return spec


@pytest.mark.parametrize("split", [ONE_SPLIT, FOLDS], ids=["one split", "folds"])
def test_no_fault_or_resize_changes_the_trials_and_best_yaml_gives_the_model(spec, tmp_path, split):
    search = spec(split, trials=13 if split is ONE_SPLIT else 6, metric="auc")
    search["train"]["threshold"] = {"maximize": "f1"}
    search["require"] = [{"metric": "validation-auc", "min": 0.5}]
    unbroken, broken, dice = (
        ThreadedTask(tmp_path, search).run(),
        ThreadedTask(tmp_path, search),
        random.Random(1),
    )
    generations = 1
    while not broken.run(dice.randint(1, 14), changeover=dice.random() < 0.5).result:
        generations += 1
        broken.resize(world) if (world := dice.randint(0, 3)) else broken.replace(0)
    assert broken.trials == unbroken.trials
    assert broken.result.trees_sha256 == unbroken.result.trees_sha256
    assert unbroken.rounds_grown < broken.rounds_grown < unbroken.rounds_grown + generations

    first, *others = trials = unbroken.trials
    assert {trial["state"] for trial in trials} == {"complete", "pruned"}
    assert (first["param_max_depth"], first["param_eta"]) == (1, None)
    assert all(1 <= trial["param_max_depth"] <= 5 and 0.3 <= trial["param_eta"] <= 1 for trial in others)
    best = max(trial["score"] for trial in trials if trial["state"] == "complete")
    assert unbroken.result.metrics["validation-auc"] == pytest.approx(best, rel=1e-9)
    assert best > first["score"]
    assert "tune" not in unbroken.best_spec
    assert ThreadedTask(tmp_path, unbroken.best_spec).run().model == unbroken.model


def test_the_first_trial_is_the_job_as_written_and_test_rows_steer_nothing(spec, tmp_path):
    search = spec({"validation": 0.3}, trials=3)
    plain = ThreadedTask(tmp_path, search | {"tune": None}).run()
    found = []
    for labels in (TABLE["sign"], 1 - TABLE["sign"]):
        TABLE.assign(sign=labels).to_parquet(path := tmp_path / "test.parquet")
        found.append(ThreadedTask(tmp_path, search | {"data": search["data"] | {"test": str(path)}}).run())
    assert found[0].trials[0]["score"] == pytest.approx(plain.result.metrics["validation-logloss"], rel=1e-9)
    assert (found[0].trials, found[0].model) == (found[1].trials, found[1].model)
    assert ThreadedTask(tmp_path, spec({"validation": 0.3}, trials=3, seed=1)).run().trials != found[0].trials


@pytest.mark.parametrize("split", [ONE_SPLIT, FOLDS], ids=["one split", "folds"])
def test_a_job_made_again_goes_on_to_more_trials_or_back_to_fewer(spec, tmp_path, split):
    def job(trials, after=None):
        again = ThreadedTask(tmp_path, spec(split, trials=trials), journal=after and after.journal)
        assert after is None or again.loaded.fingerprint == after.loaded.fingerprint
        return again.run()

    one, five = job(1), job(5)
    assert one.model != five.model
    more = job(5, after=job(2))
    assert (more.trials, more.model) == (five.trials, five.model)
    assert more.rounds_grown <= five.rounds_grown - sum(trial["rounds_run"] for trial in five.trials[:2])
    assert job(5, after=more).rounds_grown == 0
    fewer = job(1, after=more)
    assert (fewer.trials, fewer.model, fewer.result.metrics) == (one.trials, one.model, one.result.metrics)
    assert len(fewer.log.trials) == 5


def test_a_grid_tries_each_point_once_bins_once_and_survives_bad_points(spec, tmp_path, monkeypatch):
    built, build = [], RowSplitMatrixBuilder.on_bins_of
    monkeypatch.setattr(RowSplitMatrixBuilder, "on_bins_of", lambda *given: built.append(1) or build(*given))
    space = {
        "max_bin": {"values": [16, 256]},
        "max_depth": {"min": 1, "max": 2},
        "monotone_constraints": {"values": [{"a": 1}, {"absent": 1}]},
    }
    search = ThreadedTask(tmp_path, spec(rounds=3, trials=50, sampler="grid", space=space), world=2).run()
    points = [tuple(trial[f"param_{name}"] for name in space) for trial in search.trials]
    assert len(points) == len(set(points)) == 1 + 8
    assert search.result.details["tuning"]["ended"] == "grid"
    failed = [trial for trial in search.trials if trial["state"] == "failed"]
    assert [json.loads(trial["param_monotone_constraints"]) for trial in failed] == [{"absent": 1}] * 4
    assert all("absent" in trial["error"] for trial in failed)
    assert len(built) == 2 * 2


def test_a_budget_ends_the_search_and_a_larger_one_goes_on(spec, tmp_path):
    search = ThreadedTask(tmp_path, spec(trials=2, sampler="random", prune=False)).run()
    assert [trial["state"] for trial in search.trials] == ["complete"] * 2
    slow = search.log.replace(trials=[trial.replace(seconds=60) for trial in search.log.trials])
    search.journal.segments[0] = slow.segment(None)
    for seconds, trials, ended in ((100, 2, "budget"), (1000, 3, "trials")):
        again = spec(trials=3, sampler="random", prune=False, budgetSeconds=seconds)
        found = ThreadedTask(tmp_path, again, journal=search.journal).run().result.details["tuning"]
        assert (len(found["trials"]), found["ended"]) == (trials, ended)


def test_a_search_in_which_no_trial_has_a_score_fails(spec, tmp_path):
    TABLE.assign(sign=0).to_parquet(path := tmp_path / "one-class.parquet")
    search = spec(None, trials=2, metric="auc")
    search["data"]["validation"] = str(path)
    with pytest.raises(JobError, match=r"Every trial has failed.*validation-auc has no finite value"):
        ThreadedTask(tmp_path, search).run()


def test_best_yaml_finds_the_same_rows_and_columns_and_leaves_the_output_alone(spec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE[[*FEATURES, "sign", "query"]].to_parquet(path := "grouped.parquet")
    search = spec(trials=2, rounds=3, space=None) | {"output": "/models/fixed", "report": {"predictions": {}}}
    search["data"] = {"train": str(path), "label": "sign", "split": {"folds": 2, "by": "query"}}
    found = ThreadedTask(tmp_path, search).run()
    assert "output" not in found.best_spec
    with pytest.raises(JobError, match="report needs held-out rows"):
        ThreadedTask(tmp_path, found.best_spec | {"report": search["report"]})
    monkeypatch.chdir(tmp_path.parent)
    assert ThreadedTask(tmp_path, found.best_spec).run().model == found.model


def test_a_search_loses_a_worker_and_its_tracker_and_is_made_again(spec, tmp_path):
    search = spec(FOLDS, trials=4) | {"workers": 2, "output": str(tmp_path / "model")}
    expected = ThreadedTask(tmp_path, search, world=2).run()

    def done(status):
        return status.get("tuning", {}).get("done", 0)

    with LocalJob(search | {"tune": search["tune"] | {"trials": 3}}, tmp_path, brake_at=2) as job:
        job.wait_for_round(2)
        os.kill(job.pid(rank=1), signal.SIGKILL)
        job.wait_for(lambda status: status["restarts"] == 1 and status["phase"] == "Running" and done(status))
        os.kill(job.tracker_pid, signal.SIGKILL)
        assert job.succeeded().status["restarts"] == 2
    assert list(map(done, job.statuses)) == sorted(map(done, job.statuses))
    assert job.report["recoveries"][0]["trial"] == 1

    more = run(search, tmp_path).succeeded()
    assert "Trial 3 of" not in more.log
    assert (
        pq.read_table(more.output / "trials.parquet").drop_columns("seconds").to_pylist() == expected.trials
    )
    assert more.model_path.read_bytes() == expected.model
    tuning, best = more.status["tuning"], expected.log.best(expected.spec.tune)
    assert (tuning["summary"], tuning["best"]["trial"], tuning["best"]["score"]) == (
        "4/4",
        best.trial,
        best.score,
    )
    assert yaml.safe_load((more.output / "best.yaml").read_text())["metadata"]["name"] == "test-best"
    again = Assignment(name="test", uid=more.report["job"]["uid"], home=str(tmp_path), spec=search)
    assert find_committed(again)().tuning.document() == tuning  # As a tracker that comes after the save.
    fewer = run(search | {"tune": search["tune"] | {"trials": 2}}, tmp_path)
    assert "the best of 4 trials" in fewer.failed("OutputExists")
