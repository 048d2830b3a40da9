"""Models that are cut, joined and converted a few trees at a time, against XGBoost on the whole model."""

import itertools
import json
import random
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.runtime import shops
from xgbjob_worker.boosting.model import export, forest, json_text
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.model.reading import read_model
from xgbjob_worker.boosting.scoring.round_scorer import RoundScorer
from xgbjob_worker.boosting.training.replay import ReplayedBooster
from xgbjob_worker.boosting.training.segments import forest_of, segment_of
from xgbjob_worker.checkpoint.archive import pack, unpack
from xgbjob_worker.checkpoint.files import CheckpointFiles
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.data import Schema
from xgbjob_worker.peers import Alone
from xgbjob_worker.storage import Folder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROUNDS = 8
TABLE = shops.table(500)
NUMBERS = TABLE[["price", "visits"]].to_numpy(np.float32)
CLASSES = {"objective": "multi:softprob", "num_class": 4}
DROPOUT = {"booster": "dart", "rate_drop": 0.5}
MODELS = {
    "plain": {},
    "classes": CLASSES,
    "pruned forests": {"num_parallel_tree": 3, "subsample": 0.5, "gamma": 5},
    "dropout": DROPOUT,
    "vector leaves": CLASSES | {"multi_strategy": "multi_output_tree"},
}


def parts_of(size, monkeypatch):
    monkeypatch.setattr(forest, "PART_BYTES", size)


def trained(kind, *, categories=True):
    plain = kind == "vector leaves" or not categories
    rows = xgboost.DMatrix(NUMBERS, TABLE.grade) if plain else shops.matrix(TABLE, "grade")
    booster = xgboost.train(MODELS[kind] | {"nthread": 1}, rows, ROUNDS)
    return xgboost.Booster({"nthread": 1}, model_file=booster[:ROUNDS].save_raw("json"))


def scores(rounds):
    return [{"train-rmse": 1.0}] * rounds


@pytest.mark.parametrize("kind", MODELS)
def test_any_cut_of_a_model_joins_back_to_the_same_bytes(kind, monkeypatch):
    booster, seeded = trained(kind), random.Random(0)
    for size in (1, 10**6):
        parts_of(size, monkeypatch)
        cuts = list(itertools.pairwise([0, *sorted(seeded.sample(range(1, ROUNDS), 3)), ROUNDS]))
        parts = [Forest.of(booster, start, end) for start, end in cuts]
        assert Forest.join(parts).encode() == booster.save_raw()
        whole = Forest.parse(booster.save_raw())
        assert [whole.rounds(a, b).encode() for a, b in cuts] == [booster[a:b].save_raw() for a, b in cuts]
        segments = [segment_of(part, a, scores(b - a), 1) for part, (a, b) in zip(parts, cuts, strict=True)]
        assert forest_of(unpack(pack(segments))[0])[0].encode() == booster.save_raw()


@pytest.mark.parametrize("kind", MODELS)
def test_a_segment_is_xgboosts_json_whatever_the_size_of_the_parts(kind, monkeypatch):
    booster, texts = trained(kind), set()
    for size in (1, 10**6):
        parts_of(size, monkeypatch)
        texts.add(b"".join(json_text.write(Forest.of(booster))))
    (text,) = texts
    assert json.loads(text) == json.loads(booster.save_raw("json"))


@pytest.mark.parametrize("block", [1, 7, 10**6])
def test_json_is_read_wherever_its_blocks_end(block):
    booster = trained("dropout")
    text = bytes(booster.save_raw("json"))
    read, _ = json_text.read([lambda: (text[at : at + block] for at in range(0, len(text), block))])
    assert read.encode() == booster.save_raw()


@pytest.mark.parametrize("kind", MODELS)
def test_a_published_models_parts_add_up_to_its_margins_and_importance(kind, monkeypatch):
    parts_of(1, monkeypatch)
    model = export.export_model(Forest.of(trained(kind, categories=False)), Schema.numbered(2), {})
    whole, margins = model.load(), None
    assert len(list(model.parts())) > 3
    for part in model.parts():
        margins = part.load().inplace_predict(NUMBERS, predict_type="margin", base_margin=margins)
    assert (margins == whole.inplace_predict(NUMBERS, predict_type="margin")).all()
    gains, splits = (whole.get_score(importance_type=name) for name in ("total_gain", "weight"))
    assert export.feature_importance(model) == {
        name: {"totalGain": pytest.approx(gains[name], rel=1e-5), "splits": splits[name]} for name in gains
    }


def test_a_round_of_dropout_that_is_interrupted_leaves_the_weights_as_they_were():
    params = DROPOUT | {"one_drop": 1, "device": "cpu", "nthread": 1}
    booster, matrices = ReplayedBooster([], appends=False), {"train": xgboost.DMatrix(NUMBERS, TABLE.amount)}
    booster.start(params, matrices, RoundScorer(params, matrices))
    for _ in range(3):
        booster.boost()
    finished = booster.since(0)
    with pytest.raises(ZeroDivisionError):
        booster.boost(lambda: 1 / 0)
    assert booster.since(2) == finished
    resumed = ReplayedBooster([finished], appends=False)
    assert resumed.since(0) == finished
    resumed.start(params, matrices, RoundScorer(params, matrices))
    assert resumed.since(0) == finished


@pytest.mark.parametrize("params", [{}, DROPOUT | {"rate_drop": 0.02}], ids=["plain", "dropout"])
def test_no_stage_holds_the_whole_model_more_than_twice_or_gives_xgboost_more_than_a_part(
    params, monkeypatch, tmp_path
):
    """Python's share is traced. XGBoost's own follows from the size of what it is given or asked for."""
    random_rows = np.random.default_rng(0).random((3000, 5))
    rows = xgboost.DMatrix(random_rows[:, 1:], random_rows[:, 0])
    booster = xgboost.train(params | {"max_depth": 12, "eta": 0.01, "nthread": 1}, rows, 80)
    size, saved, save_raw = len(booster.save_raw()), [], xgboost.Booster.save_raw
    parts_of(size // 50, monkeypatch)

    def noting_size(*arguments):
        saved.append(len(raw := save_raw(*arguments)))
        return raw

    def peak(work):
        tracemalloc.start()
        try:
            return work(), tracemalloc.get_traced_memory()[1] / size
        finally:
            tracemalloc.stop()

    def track():
        files = CheckpointFiles(Folder(str(tmp_path)), "ours", keep=1)
        files.save(unpack(request)[0])
        return pack(files.load())

    def finish():
        model = export.export_model(Forest.of(booster), Schema.numbered(4), {})
        export.feature_importance(model)
        return model.encode()

    monkeypatch.setattr(xgboost.Booster, "save_raw", noting_size)
    peaks = {}
    request, peaks["checkpoint"] = peak(lambda: pack([segment_of(Forest.of(booster), 0, scores(80), 1)]))
    answer, peaks["tracker"] = peak(track)
    _, peaks["resume"] = peak(lambda: ReplayedBooster(unpack(answer)[0], appends=not params))
    model, peaks["finish"] = peak(finish)
    (tmp_path / "model.ubj").write_bytes(model)
    _, peaks["read"] = peak(lambda: read_model(str(tmp_path / "model.ubj"), "model", Alone()))
    assert len(request) < size
    assert max(peaks.values()) < 2.5, peaks
    assert max(saved) < size / 10


@pytest.mark.parametrize("suffix", ["ubj", "json"])
@pytest.mark.parametrize("kind", ["int8", "uint8", "int64"])
def test_another_programs_model_tells_its_categories(kind, suffix, tmp_path):
    rows = pd.DataFrame({"floor": pd.Categorical(np.array([3, 100] * 5, kind))})
    matrix = xgboost.DMatrix(rows, [0, 1] * 5, enable_categorical=True)
    xgboost.train({"nthread": 1}, matrix, 3).save_model(path := tmp_path / f"model.{suffix}")
    assert read_model(str(path), "model", Alone()).schema.features[0].categories == [3, 100]


def test_a_model_with_no_trees_can_be_read_and_continued(tmp_path):
    rows = xgboost.DMatrix(NUMBERS, TABLE.grade)
    xgboost.train({"nthread": 1}, rows, 0).save_model(path := tmp_path / "model.ubj")
    empty, grown = read_model(str(path), "model", Alone()), Forest.of(trained("plain", categories=False))
    joined = export.export_model(Forest.join([Forest.of(empty.booster), grown]), empty.schema, {})
    assert joined.load().num_boosted_rounds() == ROUNDS


def test_a_segment_with_long_metrics_is_read_across_blocks():
    history = [{"train-rmse": value} for value in np.random.default_rng(0).random(10_000).tolist()]
    (read,), _ = unpack(pack([Segment.of(3, history, [b"{", b"\n}"], 2)]))
    assert (read.start, read.history, read.ranks, b"".join(read.model())) == (3, history, 2, b"{\n}")
