"""Champion and challenger: the comparison on ranks that are threads, and then real jobs with their faults."""

import csv
import json
import os
import signal
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xgboost
import yaml

import xgbjob
from tests.runtime.breakpoints import Breakpoints
from tests.runtime.communicators import on_ranks
from tests.runtime.jobs import LocalJob, eventually, manifest, run
from xgbjob.cluster.results import download_location
from xgbjob_api.spec import JobSpec
from xgbjob_worker import data, promote
from xgbjob_worker.boosting.meta_info import MetaInfo
from xgbjob_worker.boosting.model import export, metadata
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.model.reading import read_model
from xgbjob_worker.boosting.params.train_params import prepare_params
from xgbjob_worker.boosting.training.final_model import ScoredModel
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.data import loading
from xgbjob_worker.errors import JobError
from xgbjob_worker.kinds.train.champion import Challenger
from xgbjob_worker.output.promoted import PromotedModels
from xgbjob_worker.peers import Alone
from xgbjob_worker.protocol import Champion
from xgbjob_worker.rank.device import Device
from xgbjob_worker.rank.task import RankContext
from xgbjob_worker.storage import Folder

BINARY = {"objective": "binary:logistic"}


def write_rows(path, seed, towns, count=600):
    random = np.random.default_rng(seed)
    x, z, town = (
        random.normal(size=count).round(3),
        random.normal(size=count).round(3),
        random.choice(towns, count),
    )
    amount = (2 * x + z + 2 * (town == "c") + random.normal(size=count)).round(3)
    x[random.random(count) < 0.1], z[random.random(count) < 0.1] = -999, -1
    columns = {"x": x, "z": z, "town": town, "base": random.normal(size=count).round(2), "amount": amount}
    columns |= {"late": np.where(amount > 0.5, "yes", "no"), "day": np.arange(count)}
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return columns


def set_up(folder, rows, params, metric="test-rmse"):
    """Loads a job's rows on one rank."""
    rows = {"label": "late", "features": ["x", "z", "town"], "split": {"test": 0.3}} | rows
    spec = {"data": rows, "train": {"rounds": 1, "params": params}, "promote": {"to": "to", "metric": metric}}
    spec, plans = JobSpec.model_validate(spec), []
    chosen = prepare_params(spec)
    shard = data.load(spec.data, Alone(), folder, objective=chosen.objective, on_plan=plans.append)
    return TrainingSetup.of(spec, RankContext(Device(), 1, folder), shard, chosen), plans[0]


def trained(setup, threshold=None):
    """The bare booster, and the model as a job would publish it."""
    (rows,), schema = setup.shard.batches("train"), setup.shard.schema
    types = {"feature_types": export.feature_types(schema), "enable_categorical": True}
    matrix = xgboost.DMatrix(rows.features, **types, **MetaInfo.of([rows]).fields())
    booster = xgboost.train(setup.unscored_params | {"base_score": 0.5, "max_depth": 3}, matrix, 4)
    forest = export.export_model(Forest.of(booster), schema, {metadata.ATTRIBUTE: setup.metadata.encode()})
    forest = metadata.with_threshold(forest, threshold) if threshold else forest
    stored = schema.replace(threshold=threshold).model_dump_json().encode()
    return booster, forest, Champion(number=1, model="models/champion").pack(stored, forest.encode())


def compare(setup, plan, champion, world):
    """Every rank's comparison. Rank 0 holds all of the job's own rows."""
    scored = ScoredModel(trained(setup)[1], {setup.chosen.compared: 0.5})
    empty = replace(setup, shard=replace(setup.shard, datasets={}))

    def work(rank):
        group = SimpleNamespace(rank=rank, size=world, check=lambda: None, champion=lambda: champion)
        return Challenger(None, empty if rank else setup, plan, 1 << 30).compare(group, scored)

    first, *others = on_ranks(world, work) if world > 1 else [work(0)]
    assert all(other == first for other in others)
    return first


@pytest.mark.parametrize(
    ("world", "by_pieces", "held_out"),
    [
        (1, False, {"split": {"test": 0.3, "stratify": True}}),
        (3, False, {"split": {"test": 0.2, "time": "day", "folds": 2}}),
        (2, True, {"split": {"test": 0.3, "stratify": True}}),
        (2, True, {"split": {"validation": 0.2, "time": "day"}, "test": "new.csv"}),
    ],
)
def test_the_champion_reads_the_jobs_rows_with_its_own_schema(
    tmp_path, monkeypatch, world, by_pieces, held_out
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "SMALL_BYTES", 0 if by_pieces else 1 << 30)
    write_rows(tmp_path / "old.csv", 0, ["b", "c", "d"])
    new = write_rows(tmp_path / "new.csv", 1, ["a", "b", "c"])
    old = {
        "train": "old.csv",
        "features": ["town", "z", "x"],
        "missing": [-999],
        "offset": {"column": "base"},
    }
    booster, _, champion = trained(set_up(tmp_path, old, BINARY)[0], threshold=0.7)

    rows = {
        "train": "old.csv" if "test" in held_out else "new.csv",
        "features": ["x", "town"],
        "missing": [-1],
    }
    rows |= held_out | {"filter": [{"column": "day", "op": ">=", "value": 50}]}
    codes = [{"b": 0, "c": 1}.get(town, np.nan) for town in new["town"]]
    features = np.column_stack([codes, new["z"], np.where(new["x"] == -999, np.nan, new["x"])])
    for metric in ("logloss", "accuracy"):
        setup, plan = set_up(tmp_path, rows, BINARY, f"test-{metric}")
        picked = 50 + setup.shard.numbers("test")
        scores = booster.inplace_predict(features[picked], base_margin=new["base"][picked])
        late = new["late"][picked] == "yes"
        expected = {
            "logloss": -np.log(np.where(late, scores, 1 - scores)).mean(),
            "accuracy": ((scores >= 0.7) == late).mean(),
        }
        found = compare(setup, plan, champion, world)
        assert (found.obstacle, found.champion_score) == (None, pytest.approx(expected[metric], rel=1e-5))


def test_a_champion_that_means_something_else_gets_no_score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "rows.csv", 0, ["a", "b", "c"])
    write_rows(tmp_path / "fewer.csv", 0, ["a", "b"])
    Path("renamed.csv").write_text(Path("rows.csv").read_text().replace("x,z", "x,old", 1))
    amount, towns = {"label": "amount"}, {"label": "town", "features": ["x"]}
    softprob, median = (
        {"objective": "multi:softprob"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.5},
    )
    above = [amount | {"positive": {"above": bound}} for bound in (0, 1)]

    def found(theirs, ours, metric="test-rmse", damage=lambda packed: packed):
        champion = trained(set_up(tmp_path, {"train": "rows.csv"} | theirs[0], theirs[1], metric)[0])[2]
        return compare(
            *set_up(tmp_path, {"train": "rows.csv"} | ours[0], ours[1], metric), damage(champion), 2
        )

    for words, *case in [
        ("above 0, and this job", (above[0], BINARY), (above[1], BINARY)),
        ("its objective is reg:squarederror", (amount, {}), ({}, BINARY)),
        ("its objective is binary:logitraw", ({}, {"objective": "binary:logitraw"}), ({}, BINARY)),
        ("its quantile_alpha is [0.9]", (amount, median | {"quantile_alpha": 0.9}), (amount, median)),
        ("its classes are", (towns | {"train": "fewer.csv"}, softprob), (towns, softprob), "test-merror"),
        ("'old'", ({"train": "renamed.csv", "features": ["old"]}, BINARY), ({}, BINARY)),
        (
            "is not a tree model",
            ({}, BINARY),
            ({}, BINARY),
            "test-auc",
            lambda packed: packed.replace(b"learner", b"damaged"),
        ),
    ]:
        comparison = found(*case)
        assert comparison.champion_score is None
        assert words in comparison.obstacle
    assert found(({}, {"objective": "binary:logitraw"}), ({}, BINARY), "test-auc").champion_score > 0.8
    assert found((amount, {"objective": "reg:absoluteerror"}), (amount, {})).obstacle is None


def test_the_champion_is_scored_with_the_jobs_settings_of_the_metric(tmp_path):
    columns = write_rows(tmp_path / "rows.csv", 0, ["a", "b"])
    rows = {"train": str(tmp_path / "rows.csv"), "label": "amount"}
    booster, _, champion = trained(set_up(tmp_path, rows, {})[0])
    setup, plan = set_up(tmp_path, rows, {"quantile_alpha": 0.9}, "test-quantile")
    (held_out,) = setup.shard.batches("test")
    errors = columns["amount"][held_out.number] - booster.inplace_predict(held_out.features)
    expected = np.maximum(0.9 * errors, -0.1 * errors).mean()
    assert compare(setup, plan, champion, 1).champion_score == pytest.approx(expected, rel=1e-5)


def test_queries_and_sparse_rows_are_read_again_alike(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "SMALL_BYTES", 0)
    cells = np.random.default_rng(0).integers(1, 9, (300, 2))
    lines = (f"{int(a + b > 9)} qid:{row // 10} 0:{a} 1:{b}\n" for row, (a, b) in enumerate(cells))
    Path("rows.libsvm").write_text("".join(lines))
    rows, params = {"train": "rows.libsvm", "label": None, "features": None}, {"objective": "rank:ndcg"}
    own = set_up(tmp_path, rows, params, "test-ndcg")
    champion = trained(own[0])[2]
    expected = compare(*own, champion, 1).champion_score
    found = compare(*set_up(tmp_path, rows | {"missing": [8]}, params, "test-ndcg"), champion, 2)
    assert (found.obstacle, found.champion_score) == (None, pytest.approx(expected))


def test_one_ranks_bad_cell_stops_the_comparison_on_all(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "SMALL_BYTES", 0)
    for name in ("new/1.csv", "new/2.csv", "old.csv"):
        write_rows(tmp_path / name, 0, ["a", "b"])
    with Path("new/2.csv").open("a") as file:
        file.write("1,1,a,,1,yes,600\n")
    champion = trained(set_up(tmp_path, {"train": "old.csv", "offset": {"column": "base"}}, BINARY)[0])[2]
    assert (
        "is empty in some rows" in compare(*set_up(tmp_path, {"train": "new"}, BINARY), champion, 2).obstacle
    )


@pytest.mark.parametrize(
    ("split", "metric", "words"),
    [
        (None, None, "needs held-out rows"),
        ({"folds": 3}, None, "learnt from the rows of all folds"),
        ({"folds": 3, "test": 0.1}, "validation-auc", "write test-auc"),
        ({"test": 0.1}, "test-aucc", "aucc is not a metric"),
        ({"test": 0.1}, "test-r2", "does not suit"),
    ],
)
def test_a_metric_that_cannot_be_compared_by_is_refused_at_once(split, metric, words):
    spec = {"data": {"train": "rows", "split": split}, "train": {"rounds": 1, "params": BINARY}}
    with pytest.raises(JobError, match=words):
        prepare_params(JobSpec.model_validate(spec | {"promote": {"to": "to", "metric": metric}}))


def test_jobs_promote_a_better_model_once_through_a_race_and_a_lost_tracker(tmp_path):
    write_rows(tmp_path / "rows/1.csv", 0, ["b", "c"])
    to, features = tmp_path / "default/current", ["x", "z", "town"]
    written = "{namespace}/current"
    models = PromotedModels(Folder(str(to)))

    def job(name, rounds, depth, **more):
        rows = {"train": tmp_path / "rows", "label": "late", "features": features, "missing": [-999]}
        train = {"rounds": rounds, "params": BINARY | {"max_depth": depth}} | more.pop("train", {})
        spec = {"data": rows | {"split": {"validation": 0.1, "test": 0.3}}, "train": train}
        spec |= {"promote": {"to": written, "metric": "test-auc"}, "output": f"{tmp_path}/{{name}}"}
        return manifest(spec | more, name)

    tune = {"trials": 2, "space": {"eta": {"min": 0.1, "max": 0.3}}}
    extras = {"tune": tune, "report": {"predictions": {}}, "train": {"initialModel": to}}
    first = run(job("first", 2, 2, **extras), tmp_path).succeeded()
    promotion, one = first.status["promotion"], models.current()
    assert promotion == first.report["promotion"] == one.promotion.document()
    assert (promotion["verdict"], promotion["model"]) == ("Promoted", str(to / one.model))
    assert promotion["challengerScore"] == first.status["metrics"]["test-auc"]
    copied = set(Folder(promotion["model"]).walk())
    assert copied == {n for n in Folder(str(first.output)).walk() if not n.startswith(("logs/", "held-out/"))}
    best = yaml.safe_load((first.output / "best.yaml").read_text())["spec"]
    assert ("promote" in best, "initialModel" in best["train"]) == (False, False)

    write_rows(tmp_path / "rows/2.csv", 1, ["a", "b", "c"])
    stump = run(job("stump", 1, 1), tmp_path).succeeded()
    kept = stump.status["promotion"]
    assert (kept["verdict"], kept["champion"], models.current()) == ("Kept", promotion["model"], one)
    assert kept["challengerScore"] < kept["championScore"]
    assert kept["message"][1:] in (stump.output / "report.html").read_text().replace("&#x27;", "'")
    assert any("may have trained on" in warning for warning in stump.status["warnings"])

    points = Breakpoints(tmp_path / "points")
    points.arm("save", file="schema.json")
    with LocalJob(
        job("better", 15, 3, workers=2, train={"initialModel": written}), tmp_path, env=points.env
    ) as better:
        eventually(lambda: points.waiting)  # It has beaten the first model, and copies its own.
        promote.adopt(models, Folder(str(stump.output)))
        points.arm("save", file="current.json")
        eventually(lambda: points.waiting)  # It has moved the pointer, and saved no output.
        os.kill(better.tracker_pid, signal.SIGKILL)
        points.arm(None)
        won = better.succeeded().status["promotion"]
    history = models.history()
    assert [each.job for each in history] == ["first", "stump", "better"]
    assert won == history[2].promotion.document() == better.report["promotion"]
    assert (won["champion"], won["championScore"]) == (
        str(to / history[1].model),
        pytest.approx(kept["challengerScore"]),
    )
    assert json.loads((to / "current.json").read_text())["sha256"] == better.status["model"]["sha256"]
    assert {f"models/{path.name}" for path in (to / "models").iterdir()} == {each.model for each in history}
    rows = [{"x": 1.0, "z": -999, "town": "new"}]
    assert xgbjob.load(to).predict(rows).equals(xgbjob.load(better.output).predict(rows))
    (to / one.name).write_text("damaged")
    download_location(None, str(to), tmp_path / "copy", overwrite=False)
    assert (tmp_path / "copy/model/model.ubj").read_bytes() == (
        better.output / "model/model.ubj"
    ).read_bytes()
    current = read_model(str(to), "predict.model", Alone())
    assert current.sha256 == better.status["model"]["sha256"]
    assert current.booster.num_boosted_rounds() == first.status["progress"]["round"] + 15
