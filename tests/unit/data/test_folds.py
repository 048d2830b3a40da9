"""Folds, strata and gaps: the same rows on any number of ranks, and the same data sets with folds or not."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from tests.reference import sklearn
from tests.unit.data.ranks import data_of, on_ranks, refusal
from xgbjob_api.spec import JobSpec
from xgbjob_worker import data
from xgbjob_worker.boosting.params.train_params import prepare_params
from xgbjob_worker.data.partition import blocks, splits
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Alone

ROWS = 1200
BINARY = "binary:logistic"


@pytest.fixture
def frame():
    random = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "id": np.arange(ROWS),
            "x": np.where(random.random(ROWS) < 0.3, np.nan, 1),
            "shop": random.zipf(1.5, ROWS) % 97,
            "day": np.datetime64("2026-01-01") + random.permutation(ROWS) // 10,
            "y": random.permutation(np.repeat(["rare", "some", "most"], [25, 203, ROWS - 228])),
        }
    ).assign(query=lambda frame: frame.id * 7 % 60, grade=lambda frame: frame.id % 3)


@dataclass
class Split:
    """The rows of all ranks, by their numbers."""

    rows: dict
    folds: list
    """Each fold's `train` and `validation`."""
    digest: dict
    outcome: object


def split_of(path, split, world=1, objective="multi:softprob", label="y", **fields):
    """Loads on all ranks, and checks each view against its own totals and the job's."""
    spec = data_of(path, label=label, split=split, **fields)

    def numbers(shard):
        for name, own in shard.datasets.items():
            batches = list(shard.batches(name))
            assert all(map(len, batches))
            assert own.rows == sum(map(len, batches))
            assert own.values == sum((~np.isnan(batch.features)).sum() for batch in batches)
            assert own.queries == sum(len(set(batch.qid)) for batch in batches if batch.qid is not None)
            if name != "train":
                assert all(batch.kept["id"].to_pylist() == batch.number.tolist() for batch in batches)
        own = {name: shard.numbers(name).tolist() for name in shard.rows}
        shard.close()
        return shard.rows, own

    def work(peers):
        with tempfile.TemporaryDirectory() as scratch:
            shard = data.load(spec, peers, Path(scratch), objective=objective, keep=["id"])
            views = [*map(shard.fold, range(len(shard.folds))), *[shard.out_of_fold()] * bool(shard.folds)]
            return [numbers(each) for each in (*views, shard)], shard.digest, shard.split

    ranks = on_ranks(world, work)
    assert all(rank[1:] == ranks[0][1:] for rank in ranks)
    joined = []
    for each in zip(*(rank[0] for rank in ranks), strict=True):
        joined.append({name: sorted(n for _, own in each for n in own[name]) for name in each[0][0]})
        assert {name: len(rows) for name, rows in joined[-1].items()} == each[0][0]
    folds = joined[:-2]
    if folds:
        assert joined[-2] == {"validation": sorted(n for fold in folds for n in fold["validation"])}
    return Split(joined[-1], folds, *ranks[0][1:])


RANKING = {"objective": "rank:ndcg", "label": "grade", "group": "query"}
KINDS = {
    "plain": ({}, {}),
    "stratified": ({"stratify": True}, {}),
    "by": ({"by": "shop"}, {}),
    "time": ({"time": "day", "gap": "3d"}, {}),
    "queries": ({}, RANKING),
    "queries in time": ({"time": "id", "gap": 2}, RANKING),
}


@pytest.mark.parametrize("kind", KINDS)
def test_folds_depend_on_the_rows_alone_and_move_none(frame, write, request, monkeypatch, kind):
    monkeypatch.setattr(blocks, "SAMPLED_ROWS", 200)
    split, fields = KINDS[kind][0] | {"test": 0.2}, KINDS[kind][1]
    path = write("all.csv", frame)
    without, one = split_of(path, split, **fields), split_of(path, split | {"folds": 4}, **fields)
    assert (one.rows, one.digest) == (without.rows, without.digest)
    assert list(one.rows) == ["train", "test"]
    for fold in one.folds:
        assert not set(fold["train"]) & set(fold["validation"])
        if "time" not in split:
            assert sorted(fold["train"] + fold["validation"]) == one.rows["train"]
        for column in filter(None, [split.get("by"), fields.get("group")]):
            assert not set(frame[column][fold["train"]]) & set(frame[column][fold["validation"]])

    assert split_of(path, split | {"folds": 4}, 3, **fields) == one
    request.getfixturevalue("as_if_large")
    write("parts/a.csv", frame[:500])
    parts = write("parts/b.parquet", frame[500:], row_group_size=200).parent
    for world in (2, 4):
        assert split_of(parts, split | {"folds": 4}, world, **fields) == one


def test_every_rank_has_rows_for_the_earliest_fold_to_learn_from(frame, write, as_if_large, tmp_path):
    for number in range(4):
        months = write(f"months/{number}.parquet", frame.assign(y=1)[300 * number :][:300]).parent
    spec = data_of(months, label="y", split={"folds": 5, "time": "id"})

    def work(peers):
        return data.load(spec, peers, tmp_path, objective="reg:squarederror").fold(0).own_rows["train"]

    assert min(on_ranks(4, work)) > 0


def test_plain_folds_are_even_and_follow_the_seed(frame, write, monkeypatch):
    path = write("all.csv", frame)
    first, second = (split_of(path, {"folds": 7, "seed": seed}) for seed in (0, 1))
    assert {fold.validation for fold in first.outcome.folds} == {171, 172}
    assert first.digest == second.digest
    assert first.outcome.folds_digest != second.outcome.folds_digest
    monkeypatch.setattr(splits, "EXACT_UP_TO", 0)
    large = split_of(path, {"folds": 3, "test": 0.25})
    assert [fold.validation for fold in large.outcome.folds] == pytest.approx([300] * 3, abs=45)


@pytest.mark.parametrize("folds", [2, 5, 7])
def test_stratified_folds_have_the_mix_of_scikit_learn(frame, write, monkeypatch, folds):
    monkeypatch.setattr(splits, "EXACT_UP_TO", 0)
    ours = split_of(write("all.csv", frame), {"folds": folds, "stratify": True}).folds
    theirs = list(sklearn("model_selection").StratifiedKFold(folds).split(frame, frame.y))
    for rows in (frame.y == "rare", frame.y == "some", frame.y == "most", frame.y.notna()):
        assert sorted(rows[fold["validation"]].sum() for fold in ours) == sorted(
            rows[held].sum() for _, held in theirs
        )


def test_stratified_shares_are_exact_for_each_class(frame, write):
    path, split = write("all.csv", frame), {"validation": 0.2, "test": 0.4, "stratify": True}
    for fields in ({}, {"objective": "reg:logistic", "positive": {"values": ["rare"]}}):
        rows = split_of(path, split, 2, **fields).rows
        assert [len(own) for own in rows.values()] == [480, 240, 480]
        assert [(frame.y[own] == "rare").sum() for own in rows.values()] == [10, 5, 10]


def test_classes_of_one_row_train_and_cost_no_other_class(frame, write):
    labels = frame.y.where((frame.id > 100) | (frame.y == "rare"), "only" + frame.id.astype(str))
    rows = split_of(write("all.csv", frame.assign(y=labels)), {"test": 0.2, "stratify": True}).rows
    assert set(labels[rows["train"]]) == set(labels)
    assert (labels[rows["test"]] == "rare").sum() == 5


@pytest.mark.parametrize(("start", "gap"), [(0, 0), (-600, 17), (2**62, 17), (2**53 - 205, 17)])
def test_rolling_folds_are_those_of_scikit_learn(frame, write, start, gap):
    path = write("all.csv", frame.assign(step=frame.id + start))
    ours = split_of(path, {"folds": 5, "time": "step", "gap": gap})
    theirs = sklearn("model_selection").TimeSeriesSplit(5, gap=gap).split(frame)
    assert ours.folds == [{"train": train.tolist(), "validation": held.tolist()} for train, held in theirs]
    assert ours.outcome.periods.folds[0]["train"] == data.Period(first=start, last=start + 199 - gap)


def test_gaps_are_left_out_and_the_periods_are_told(frame, write):
    split = {"validation": 0.25, "test": 0.25, "time": "day", "gap": "1w"}
    found = split_of(write("all.csv", frame), split, 2)
    assert [len(rows) for rows in found.rows.values()] == [530, 230, 300]
    assert found.outcome.gap_rows == 140
    assert found.outcome.periods.document()["datasets"] == {
        "train": {"first": "2026-01-01", "last": "2026-02-22"},
        "validation": {"first": "2026-03-02", "last": "2026-03-24"},
        "test": {"first": "2026-04-01", "last": "2026-04-30"},
    }


def test_times_within_a_second_are_told_apart(frame, write):
    path = write(
        "all.parquet", frame.assign(at=pd.Timestamp("2026-01-01") + pd.to_timedelta(frame.id * 10**7))
    )
    periods = split_of(path, {"folds": 4, "time": "at", "gap": "1s"}).outcome.periods
    assert {name: (period.first, period.last) for name, period in periods.folds[0].items()} == {
        "train": ("2026-01-01T00:00:00", "2026-01-01T00:00:01.39"),
        "validation": ("2026-01-01T00:00:02.4", "2026-01-01T00:00:04.79"),
    }


@pytest.mark.parametrize("role", ["by", "time"])
def test_as_few_values_as_there_are_blocks_are_enough(frame, write, monkeypatch, role):
    monkeypatch.setattr(blocks, "SAMPLED_ROWS", 10)
    path = write("all.csv", frame.assign(key=np.minimum(frame.id, 3)))
    folds = split_of(path, {"folds": 4 - (role == "time"), role: "key"}, 2).outcome.folds
    assert sorted(fold.validation for fold in folds) == [1] * (len(folds) - 1) + [ROWS - 3]


def test_a_restarted_rank_keeps_its_folds(frame, write, tmp_path):
    spec = data_of(write("all.csv", frame), label="grade", split={"folds": 3, "time": "day", "gap": "2d"})
    first = data.load(spec, Alone(), tmp_path / "first", objective="")
    numbers = first.fold(1).numbers("train").tolist()
    (first.spool.folder / "mark").touch()
    second = data.load(spec, Alone(), tmp_path / "second", objective="", left=tmp_path / "first")
    assert (second.spool.folder / "mark").exists()
    assert (second.split, second.fold(1).numbers("train").tolist()) == (first.split, numbers)


@pytest.mark.parametrize(
    ("split", "fields", "message"),
    [
        ({"folds": 4, "by": "grade"}, {}, "4 distinct values of data.split.by, and the training rows have 3"),
        ({"folds": 3, "time": "grade"}, {}, "3 folds need 4 distinct values of data.split.time"),
        ({"folds": 4}, RANKING | {"label": "id", "group": "grade"}, "fewer queries to train on than the 4"),
        ({"folds": 20, "test": 0.4, "stratify": True}, {}, "class 'rare' has 15 of the training rows"),
        ({"folds": 3, "time": "day", "gap": "30d"}, {}, "30d, leaves the first fold no row to learn from"),
        ({"test": 0.5, "time": "day", "gap": "60d"}, {}, "60d, leaves no row for train"),
        ({"test": 0.5, "time": "day", "gap": 7}, {}, "'day' holds dates: give it a unit, as in 7d"),
        ({"test": 0.5, "time": "id", "gap": "7d"}, {}, "'id' holds numbers: write a number"),
        ({"test": 0.5, "stratify": True}, RANKING, "queries must stay whole"),
        ({"test": 0.5, "stratify": True}, {"objective": "reg:gamma"}, "reg:gamma has none"),
        ({"test": 0.5, "stratify": True}, {"objective": BINARY, "label": "share"}, "holds probabilities"),
    ],
)
def test_a_split_that_cannot_work_names_the_cause(frame, write, split, fields, message):
    path = write("all.csv", frame.assign(share=frame.grade / 2))
    assert message in refusal(path, split=split, **{"label": "y", "objective": "multi:softprob"} | fields)


def federated(kind, shared=None, own=None):
    parties = [{"name": "a", "data": {"train": "a", "label": "y", "split": own}}]
    parties.append({"name": "b", "data": {"train": "b"}})
    return {"data": {"split": shared}, "federated": {"split": kind, "parties": parties}}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"data": {"train": "a", "split": {"test": 0.1, "time": "t", "gap": "7 days"}}}, "write a duration"),
        ({"data": {"train": "a", "split": {"test": 0.1, "time": "t", "gap": -1}}}, "0 or more"),
        ({"data": {"train": "a", "split": {"folds": 2, "stratify": True}}}, "has no classes"),
        ({"data": {"train": "a", "group": "q", "split": {"folds": 2, "stratify": True}}}, "stay whole"),
        (federated("horizontal", shared={"folds": 2}), "cannot cross-validate"),
        (federated("horizontal", own={"folds": 2}), "cannot cross-validate"),
        (federated("vertical", own={"test": 0.1, "stratify": True}), "only one party knows the classes"),
    ],
)
def test_what_the_manifest_tells_is_refused_before_a_row_is_read(spec, message):
    with pytest.raises((ValidationError, JobError), match=message):
        prepare_params(JobSpec.model_validate({"train": {"rounds": 1}, **spec}))


@pytest.mark.parametrize("kind", ["stratified", "time"])
def test_a_sample_counts_all_folds_as_training_rows(frame, write, tmp_path, kind):
    spec = data_of(write("all.csv", frame), label="y", split=KINDS[kind][0] | {"folds": 5, "test": 0.25})
    plan = data.LoadPlan.make(spec, Alone(), "multi:softprob", None)
    assert data.sample(plan, tmp_path / "scratch", 256).table.rows == {"train": 900, "test": 300}
