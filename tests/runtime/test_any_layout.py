"""The trees depend on the rows and the spec, and up to the sample's size they are plain XGBoost's."""

import logging

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost

from tests.runtime.layouts import ThreadedJob
from xgbjob_worker.boosting.model.digest import trees_sha256
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.params.objectives import why_single_rank
from xgbjob_worker.boosting.training.any_layout import from_margins, sample, sketch
from xgbjob_worker.boosting.training.any_layout.binned_matrix import BinnedMatrix
from xgbjob_worker.boosting.training.any_layout.bins import Bins
from xgbjob_worker.boosting.training.any_layout.draws import Draws
from xgbjob_worker.boosting.training.choice import SAMPLES_CLASSES_SINCE
from xgbjob_worker.boosting.training.replay import SketchAndReplay
from xgbjob_worker.boosting.version import XGBOOST_VERSION
from xgbjob_worker.errors import JobError

ROWS, ROUNDS = 3000, 9
FEATURES = ["a", "b", "thin", "few", "town"]
BINARY = {"objective": "binary:logistic", "eval_metric": ["auc", "logloss"]}
CLASSES = {"objective": "multi:softprob"}
ROWS_AND_COLUMNS = {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.8}
CASES = {
    "squared error": ({"label": "amount"}, {}),
    "weights": ({"label": "sign", "weight": "weight"}, BINARY | {"scale_pos_weight": 3}),
    "tied scores": ({"label": "sign"}, BINARY | {"eval_metric": ["map", "pre@20", "ams@0.15"]}),
    "classes": ({"label": "grade"}, CLASSES),
    "weighted classes": ({"label": "grade", "weight": "weight"}, CLASSES),
    "one class": ({"label": "amount"}, {"num_class": 1}),
    "intercepts": ({"label": "grade"}, CLASSES | {"base_score": [0.1, 0.2, 0.3]}),
    "poisson": ({"label": "grade"}, {"objective": "count:poisson", "base_score": 2}),
    "quantiles": ({"label": "amount"}, {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}),
    "survival": ({"label": "time", "labelUpper": "until"}, {"objective": "survival:aft"}),
    "cox": ({"label": "time"}, {"objective": "survival:cox"}),
    "ranking": ({"label": "grade", "group": "query"}, {"objective": "rank:ndcg"}),
    "leaf by leaf": ({"label": "amount"}, {"grow_policy": "lossguide", "max_leaves": 9, "max_bin": 16}),
    "vector leaves": (
        {"label": "grade", "features": FEATURES[:4]},
        CLASSES | {"multi_strategy": "multi_output_tree"},
    ),
    "external memory": ({"label": "sign", "externalMemory": True}, BINARY),
}
CLASS_SAMPLE = {"subsample": 0.7 if XGBOOST_VERSION >= SAMPLES_CLASSES_SINCE else 1}
SAMPLED_CASES = {
    "sampling": ({"label": "sign", "weight": "weight"}, BINARY | ROWS_AND_COLUMNS),
    "sampled classes": ({"label": "grade"}, CLASSES | ROWS_AND_COLUMNS | CLASS_SAMPLE),
    "sampled forest": ({"label": "amount"}, {"num_parallel_tree": 3, "colsample_bylevel": 0.5}),
    "sampled ranking": (
        {"label": "grade", "group": "query"},
        {"objective": "rank:ndcg", "colsample_bytree": 0.6},
    ),
}


def make_table():
    dice = np.random.default_rng(0)
    a, b, thin, noise = dice.normal(size=(4, ROWS)).astype(np.float32)
    few, town = dice.integers(0, 40, ROWS), dice.integers(0, 9, ROWS)
    amount = (a * b + few / 20 + town % 3 + noise).astype(np.float32)
    table = pd.DataFrame({"a": a, "b": b, "thin": thin, "few": few, "town": [f"t{n}" for n in town]})
    table.loc[dice.random(ROWS) < 0.1, "b"] = table.loc[dice.random(ROWS) < 0.85, "thin"] = np.nan
    return table.assign(
        amount=amount,
        sign=(amount > 2).astype(int),
        grade=np.digitize(amount, [1, 3]),
        time=np.exp(amount / 4),
        until=np.exp(amount / 4) + 1,
        weight=(dice.exponential(size=ROWS) * (dice.random(ROWS) < 0.9)).astype(np.float32),
        query=np.arange(ROWS) // 15,
    )


TABLE = make_table()


@pytest.fixture
def job(tmp_path):
    TABLE.to_parquet(path := tmp_path / "rows.parquet")

    def job(rows=CASES["weights"][0], params=BINARY, **options):
        rows = {"train": str(path), "features": FEATURES} | rows
        return ThreadedJob(tmp_path, rows, {"max_depth": 4} | params, **options)

    return job


@pytest.fixture
def small_sample(monkeypatch):
    """Has so few rows sampled and sketched at a time that these tables take the path of large ones."""
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 1000)
    monkeypatch.setattr(sketch, "STRIP_VALUES", 700)
    monkeypatch.setattr(sketch, "PASS_VALUES", 1500)
    monkeypatch.setattr(from_margins, "MARGIN_ROUNDS", 4)


@pytest.mark.parametrize("case", CASES)
def test_it_predicts_exactly_as_xgboost_does_in_one_process(job, case):
    rows, params = CASES[case]
    ours = job(rows, params).resize(1 if why_single_rank(params.get("objective")) else 2).grow(ROUNDS)
    features = TABLE.astype({"town": "category"})[rows.get("features", FEATURES)]
    names = {"label": "label", "weight": "weight", "group": "qid"}
    if "labelUpper" in rows:
        names = {"label": "label_lower_bound", "labelUpper": "label_upper_bound"}
    fields = {field: TABLE[rows[name]] for name, field in names.items() if name in rows}
    matrix = xgboost.DMatrix(features, enable_categorical=True, **fields)
    classes = {"num_class": 3} if "multi" in params.get("objective", "") else {}
    scores = {}
    plain = xgboost.train(
        {"max_depth": 4, "nthread": 1} | params | classes,
        matrix,
        ROUNDS,
        evals=[(matrix, "train")],
        evals_result=scores,
        verbose_eval=False,
    )
    assert ours.trees == trees_sha256(Forest.of(plain))
    assert ours.history[-1] == pytest.approx(
        {f"train-{name}": each[-1] for name, each in scores["train"].items()}
    )


@pytest.mark.parametrize("case", [*CASES, *SAMPLED_CASES])
@pytest.mark.usefixtures("small_sample")
def test_no_layout_or_resize_changes_the_trees_or_the_metrics(job, case):
    rows, params = (CASES | SAMPLED_CASES)[case]
    rows = rows | {"split": {"validation": 0.2}}
    one = job(rows, params, threads=2).resize(1).grow(ROUNDS)
    changing = job(rows, params)
    for world in (1, 1, 1) if why_single_rank(params.get("objective")) else (3, 1, 2):
        changing.resize(world).grow(ROUNDS // 3)
    assert not isinstance(one.boosters[0], SketchAndReplay)
    assert changing.trees == one.trees
    assert changing.history == [pytest.approx(metrics, rel=1e-10) for metrics in one.history]


@pytest.mark.parametrize("sampled", [False, True])
def test_sparse_rows_give_one_model_on_seven_ranks(tmp_path, request, sampled):
    if sampled:
        request.getfixturevalue("small_sample")
    dice = np.random.default_rng(1)
    values = dice.normal(size=(ROWS, 12)).round(3).astype(np.float32)
    values[dice.random(values.shape) > 0.8 ** np.arange(12)] = 0
    labels = (values.sum(axis=1) > 0).astype(int)
    lines = (
        f"{y} " + " ".join(f"{n}:{v}" for n, v in enumerate(row) if v)
        for y, row in zip(labels, values, strict=True)
    )
    (path := tmp_path / "rows.libsvm").write_text("\n".join(lines))
    one, seven = (ThreadedJob(tmp_path, {"train": str(path)}, BINARY).resize(n).grow(3) for n in (1, 7))
    plain = xgboost.train(BINARY, xgboost.DMatrix(scipy.sparse.csr_matrix(values), labels), 3)
    assert seven.trees == one.trees
    assert (one.trees == trees_sha256(Forest.of(plain))) != sampled


@pytest.mark.usefixtures("small_sample")
def test_rare_values_get_bins_though_the_sample_misses_them(tmp_path):
    numbers = np.arange(20_000)
    missed = np.setdiff1d(numbers, sample.picked(numbers, 1000 / len(numbers)))
    table = pd.DataFrame({"level": numbers % 2 * 2.0, "spike": 0.0, "thin": np.nan, "y": numbers % 3})
    table.loc[missed[7], "level"] = 1
    table.loc[missed[:300], ["spike", "thin"]] = np.arange(1.0, 301)[:, None].repeat(2, axis=1)
    table.to_parquet(path := tmp_path / "rows.parquet")
    job = ThreadedJob(tmp_path, {"train": str(path), "label": "y", "numeric": ["level", "spike", "thin"]}, {})
    bounds, cuts = Bins.decode(job.resize(2).grow(1).bins["256"]).reference(3).get_quantile_cut()
    level, spike, thin = (each[1:-1] for each in np.split(cuts, bounds[1:-1].astype(int)))
    assert level.tolist() == [1, 2]
    assert min(len(spike), len(thin)) > 250
    assert spike[0] < 5


def test_held_out_rows_beyond_the_bins_are_scored_by_their_values(tmp_path):
    train = pd.DataFrame({"x": [1.0, np.nan] * 50, "y": [0.0, 10.0] * 50})
    train.to_parquet(tmp_path / "train.parquet")
    (held := pd.DataFrame({"x": [-99.0, 1, 99], "y": [1.0, 2, 3]})).to_parquet(tmp_path / "held.parquet")
    rows = {"train": str(tmp_path / "train.parquet"), "validation": str(tmp_path / "held.parquet")}
    job = ThreadedJob(tmp_path, rows | {"label": "y", "numeric": ["x"]}, {}).resize(4).grow(3)
    errors = job.forest.load().inplace_predict(held[["x"]].to_numpy()) - held.y
    assert job.history[-1]["validation-rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_missing_values_that_sparse_rows_spell_out_move_no_bin(tmp_path):
    lines = (f"{y} 0:{b:.9g}" for y, b in zip(TABLE.sign, TABLE.b, strict=True))
    (path := tmp_path / "rows.libsvm").write_text("\n".join(lines))
    bins = Bins.decode(ThreadedJob(tmp_path, {"train": str(path)}, BINARY).resize(1).grow(1).bins["256"])
    plain = xgboost.QuantileDMatrix(TABLE[["b"]], nthread=1)
    assert np.array_equal(bins.reference(1).get_quantile_cut()[1], plain.get_quantile_cut()[1])


def test_rows_that_are_left_out_tip_no_split_of_deep_trees_for_classes(job):
    one, two = (job({"label": "grade"}, CLASSES | {"subsample": 0.7, "max_depth": 8}) for _ in range(2))
    if XGBOOST_VERSION < SAMPLES_CLASSES_SINCE:
        assert isinstance(one.newcomer(0, 1), SketchAndReplay)
    else:
        assert one.resize(1).grow(1).trees == two.resize(2).grow(1).trees


def replays(caplog):
    found = [record.args for record in caplog.records if record.msg.startswith("Replaying")]
    caplog.clear()
    return sorted(found)


@pytest.mark.usefixtures("small_sample")
def test_survivors_keep_their_matrices_and_nobody_replays_more_than_a_few_rounds(job, caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    unbroken, broken = job().resize(2).grow(25), job().resize(2).grow(18)
    built = []
    monkeypatch.setattr(from_margins, "BinnedMatrix", lambda rows: built.append(rows) or BinnedMatrix(rows))
    monkeypatch.setattr(Bins, "derive", None)
    broken.boosters[1] = broken.newcomer(1, 2)
    broken.grow(5, hand_over=True)
    assert (len(built), replays(caplog)) == (1, [(2, 16), (2, 16)])
    broken.resize(2).grow(2)
    assert replays(caplog) == []
    assert broken.forest.encode() == unbroken.forest.encode()


@pytest.mark.parametrize("damage", ["missing", "wrong"])
@pytest.mark.usefixtures("small_sample")
def test_stored_margins_are_only_a_cache(job, caplog, damage):
    caplog.set_level(logging.INFO)
    unbroken, broken = job().resize(1).grow(12), job().resize(1).grow(9)
    broken.margins.sets = {8: broken.margins.sets[4]} if damage == "wrong" else {}
    broken.resize(1).grow(3)
    assert replays(caplog)[-1] == (9, 0)
    assert broken.forest.encode() == unbroken.forest.encode()


def truncate_margins(folder):
    path = folder / "margins.npz"
    path.write_bytes(path.read_bytes()[:-40])


def shift_margins(folder):
    with np.load(folder / "margins.npz") as saved:
        shifted = {"round": saved["round"], "train": saved["train"] + 1}
    np.savez(folder / "margins.npz", **shifted)


@pytest.mark.parametrize(
    ("restart", "replayed"),
    [
        ({}, (1, 8)),
        ({"room": 100}, (9, 0)),
        ({"damage": truncate_margins}, (9, 0)),
        ({"damage": shift_margins}, (9, 0)),
    ],
    ids=["kept", "no room", "damaged", "wrong"],
)
@pytest.mark.usefixtures("small_sample")
def test_a_restarted_rank_has_its_margins_though_the_tracker_has_none(job, caplog, restart, replayed):
    caplog.set_level(logging.INFO)
    broken = job().resize(1).grow(9)
    broken.margins.sets = {}
    broken.restart(**restart).grow(3)
    assert replays(caplog)[-1] == replayed
    assert broken.forest.encode() == job().resize(1).grow(12).forest.encode()


def test_margins_that_xgboost_has_lost_fail_the_job_before_a_checkpoint(job, monkeypatch):
    job = job().resize(1).grow(3)
    lend = BinnedMatrix.lent
    monkeypatch.setattr(BinnedMatrix, "lent", lambda self, margins, rows: lend(self, None, rows))
    with pytest.raises(JobError, match="After round 5, XGBoost's margins are not those of its trees"):
        job.grow(2)


def test_several_boosters_share_a_matrix():
    features, halves = TABLE[FEATURES[:4]].to_numpy(), [np.arange(ROWS) % 2 == n for n in range(2)]
    starts = np.random.default_rng(2).normal(size=(2, ROWS, 1)).astype(np.float32)

    def grow(folds):
        matrix = BinnedMatrix(xgboost.QuantileDMatrix(features, TABLE.amount, nthread=1))
        boosters = [matrix.booster({"base_score": 0, "nthread": 1}, starts[fold]) for fold in folds]
        for round_ in range(4):
            for fold, booster in zip(folds, boosters, strict=True):
                booster.update(round_, rows=halves[fold])
        return boosters

    together, apart = grow([0, 1]), [*grow([0]), *grow([1])]
    for start, shared, own in zip(starts, together, apart, strict=True):
        assert np.array_equal(shared.margins(), own.margins())
        assert np.array_equal(
            shared.margins().ravel(), own.booster.inplace_predict(features, base_margin=start)
        )


def test_rows_are_drawn_evenly_and_anew_for_each_round_and_seed():
    numbers = np.arange(200_000)
    draws = [
        Draws({"subsample": 0.3, "seed": seed}, numbers).rows(n) for seed in (0, 1, -1) for n in range(8)
    ]
    assert np.mean(draws, axis=1) == pytest.approx(0.3, abs=0.005)
    assert np.corrcoef(draws) == pytest.approx(np.eye(len(draws)), abs=0.02)
    assert np.array_equal(Draws({"subsample": 0.3}, numbers[5::7]).rows(3), draws[3][5::7])


@pytest.mark.parametrize(
    ("rows", "params"),
    [
        ({}, {"rate_drop": 0.1}),
        ({}, {"tree_method": "approx"}),
        ({}, {"min_child_weight": 0}),
        ({}, {"subsample": 0.5, "num_parallel_tree": 2}),
        ({}, {"subsample": 0.5, "sampling_method": "gradient_based"}),
        ({"label": "time"}, {"objective": "survival:cox", "subsample": 0.5}),
        ({"group": "query"}, {"objective": "rank:ndcg", "subsample": 0.5}),
        ({"group": "query"}, {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"}),
        ({"group": "query", "weight": "query"}, {"objective": "rank:ndcg"}),
    ],
)
def test_what_depends_on_the_layout_is_sketched_and_replayed(job, rows, params):
    assert isinstance(job({"label": "grade"} | rows, params).newcomer(0, 1), SketchAndReplay)
