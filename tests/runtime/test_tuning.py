"""A search's trials and model follow from its spec, whatever befalls it."""

import gc
import json
import os
import random
import signal
import threading
import weakref
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
import xgboost
import yaml

from tests.runtime.jobs import LocalJob, run
from tests.runtime.searches import ThreadedTask
from tests.runtime.test_any_layout import BINARY, FEATURES, TABLE
from xgbjob.manifest import documents
from xgbjob_api.protocol.launch import Assignment
from xgbjob_worker.boosting.training.matrices import RowSplitMatrixBuilder
from xgbjob_worker.errors import JobError
from xgbjob_worker.output.completion import find_committed
from xgbjob_worker.tuning import results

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


def test_best_yaml_reads_back_as_it_is_meant_and_has_no_signature(spec, tmp_path):
    TABLE.assign(**{"y": TABLE["sign"], "1e3": 0}).to_parquet(path := tmp_path / "named.parquet")
    search = spec(trials=1, rounds=1)
    search["data"] |= {"train": str(path), "label": "y", "features": ["a", "1e3"]}
    found = ThreadedTask(tmp_path, search).run()
    assert documents.parse(found.files["best.yaml"])[0]["spec"]["data"]["features"] == ["a", "1e3"]
    assert b'label: "y"' in found.files["best.yaml"]  # kubectl reads a bare one as true.
    job = found.tasks[0]._setup
    data = job.spec.data.replace(train="{https://me:pw@a.test/1.csv,https://a.test/2.csv?sig=pw}")
    written = results.best_manifest(replace(job, spec=job.spec.replace(data=data)), found.log.trials[0], None)
    assert yaml.safe_load(written)["spec"]["data"]["train"] == "{https://a.test/1.csv,https://a.test/2.csv}"


def test_best_yaml_drops_no_split_column_that_it_may_not(spec, tmp_path):
    (sparse := tmp_path / "rows.libsvm").write_text(
        "".join(f"{n % 2} qid:{n // 4} 0:{n % 3} 1:{n % 2}\n" for n in range(80))
    )
    search = spec(trials=1, rounds=1)
    ranking = {"rounds": 1, "params": {"objective": "rank:ndcg"}}
    by_query = search | {"train": ranking, "data": {"train": str(sparse), "split": {"folds": 2, "by": "qid"}}}
    earlier = ThreadedTask(tmp_path, search | {"tune": None}).run()
    (model := tmp_path / "earlier.ubj").write_bytes(earlier.model)
    in_time = search | {"train": search["train"] | {"initialModel": str(model)}}
    in_time["data"] = search["data"] | {"features": None, "split": {"folds": 2, "time": "few"}}
    for each in (by_query, in_time):
        found = ThreadedTask(tmp_path, each).run()
        assert ThreadedTask(tmp_path, found.best_spec).run().model == found.model


def test_all_trials_have_the_metric_of_the_first(spec, tmp_path):
    search = spec(trials=2, rounds=2, space={"lambdarank_num_pair_per_sample": {"values": [1]}}, prune=False)
    search["data"] |= {"label": "grade", "group": "query"}
    search["train"]["params"] = {"objective": "rank:ndcg"}
    found = ThreadedTask(tmp_path, search).run()
    search["train"]["params"] |= {"lambdarank_num_pair_per_sample": 1, "eval_metric": "ndcg@32"}
    plain = ThreadedTask(tmp_path, search | {"tune": None}).run()
    assert found.log.metric == "validation-ndcg@32"
    assert found.trials[1]["score"] == pytest.approx(plain.result.metrics[found.log.metric], rel=1e-9)


def test_no_trial_fails_for_the_rows_that_a_rank_begins_with(spec, tmp_path):
    TABLE.assign(late=(TABLE.index >= 300) * 1.0).to_parquet(path := tmp_path / "weighted.parquet")
    search = spec(trials=2, rounds=1, prune=False)
    search["data"] |= {"train": str(path), "weight": "late"}
    assert [trial["state"] for trial in ThreadedTask(tmp_path, search).run().trials] == ["complete"] * 2


def test_a_trial_fails_if_early_stopping_has_nothing_to_go_by(spec, tmp_path):
    rows = TABLE.assign(sign=TABLE["sign"] * (TABLE["query"] < TABLE["query"].median()))
    rows.to_parquet(path := tmp_path / "ends-in-one-class.parquet")
    search = spec({"folds": 2, "time": "query"}, trials=1, metric="logloss")
    search["data"]["train"], search["train"]["earlyStopping"]["metric"] = str(path), "auc"
    with pytest.raises(JobError, match=r"Every trial has failed.*validation-auc has no finite value"):
        ThreadedTask(tmp_path, search).run()


def test_a_space_can_tie_a_search_to_its_layout(spec, tmp_path):
    assert ThreadedTask(tmp_path, spec(space=None)).loaded.layout_bound is None
    light = ThreadedTask(tmp_path, spec(space={"min_child_weight": {"min": 0, "max": 9}}))
    assert "tune.space.min_child_weight has 0" in light.loaded.layout_bound


def test_best_yaml_keeps_the_folds_only_if_its_trees_depend_on_how_they_cut_the_shards(spec, tmp_path):
    TABLE[:9].to_parquet(few := tmp_path / "few.parquet")

    def search(world, **params):
        data = {"train": str(few), "features": ["a"], "label": "grade"}
        data["split"] = {"folds": 3, "time": "amount"}
        own = {"data": data, "train": {"rounds": 2, "params": params}}
        return ThreadedTask(tmp_path, spec(trials=1) | own, world).run()

    bound = search(4, min_child_weight=0)
    best = ThreadedTask(tmp_path, bound.best_spec, 4).run()
    assert best.loaded.ranks == bound.loaded.ranks < 4
    assert best.model == bound.model
    assert all("split" not in each.best_spec["data"] for each in (search(4), search(1, min_child_weight=0)))


@pytest.mark.filterwarnings("ignore:.*dart")
def test_under_dropout_the_model_is_the_one_that_had_the_best_score(spec, tmp_path):
    search = spec(rounds=40, trials=2, space={"max_depth": {"values": [3]}})
    search["train"]["params"] = STUMPS | {"booster": "dart", "rate_drop": 0.5, "eta": 1}
    search["train"]["earlyStopping"]["minDelta"] = 0.02
    done = ThreadedTask(tmp_path, search).run()
    best = min(done.trials, key=lambda trial: trial["score"])
    assert done.result.details["bestRound"] == best["rounds"] < best["rounds_run"]
    assert done.result.metrics["validation-logloss"] == pytest.approx(best["score"], rel=1e-6)
    assert ThreadedTask(tmp_path, done.best_spec).run().model == done.model


def test_folds_that_are_grown_again_may_stop_sooner(spec, tmp_path):
    search = spec(FOLDS, rounds=30, trials=1)
    search["train"]["earlyStopping"]["minDelta"] = 1
    first = ThreadedTask(tmp_path, search).run()
    on_other_workers = first.log.replace(trials=[first.log.trials[0].replace(rounds=9)], folds_of=None)
    first.journal.segments[:] = [on_other_workers.segment(None)]
    assert ThreadedTask(tmp_path, search, journal=first.journal).run().result.round == 9


def test_a_trial_frees_its_boosters_at_once_and_on_their_own_thread(spec, tmp_path, monkeypatch):
    """XGBoost keeps a booster's predictions by thread, and frees only those of the thread that deletes it."""
    ends, update = {}, xgboost.Booster.update

    def watched(booster, matrix, round_):
        if round_ == 1 and matrix.num_row() > 100:
            ends[key := object()], used_on = "alive", threading.get_ident()
            weakref.finalize(booster, lambda: ends.update({key: threading.get_ident() == used_on}))
        update(booster, matrix, round_)

    monkeypatch.setattr(xgboost.Booster, "update", watched)
    gc.disable()
    try:
        search = ThreadedTask(tmp_path, spec(FOLDS, trials=2, rounds=2), world=2).run()
        assert list(ends.values()) == [True] * (2 * 2 * 2) + ["alive"] * len(search.tasks)
    finally:
        gc.enable()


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
