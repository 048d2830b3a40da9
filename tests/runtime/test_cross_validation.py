"""Folds give the scores of plain XGBoost on the same rows, in any layout and after any loss."""

import numpy as np
import pytest
import xgboost

from tests.runtime.searches import ThreadedTask
from tests.runtime.test_any_layout import BINARY, CLASSES, FEATURES, TABLE
from xgbjob_worker.boosting.params.objectives import why_single_rank
from xgbjob_worker.boosting.training.any_layout.binned_matrix import BinnedMatrix

ROUNDS = 6
SHARED = {
    "plain": ({"label": "amount"}, {}, {}),
    "stratified": ({"label": "sign"}, {"stratify": True, "test": 0.2}, BINARY | {"scale_pos_weight": 3}),
    "by group": ({"label": "grade"}, {"by": "query"}, {"objective": "count:poisson"}),
    "in time": ({"label": "amount"}, {"time": "query", "gap": 5}, {"objective": "reg:pseudohubererror"}),
    "survival": ({"label": "time", "labelUpper": "until"}, {}, {"objective": "survival:aft"}),
}
APART = {
    "classes": ({"label": "grade"}, {"stratify": True}, CLASSES),
    "quantile": ({"label": "amount"}, {}, {"objective": "reg:quantileerror", "quantile_alpha": 0.8}),
    "ranking": ({"label": "grade", "group": "query"}, {}, {"objective": "rank:ndcg"}),
    "cox": ({"label": "time"}, {}, {"objective": "survival:cox"}),
}
REPLAYED = {"booster": "dart", "rate_drop": 0.3}, {"tree_method": "approx"}, {"min_child_weight": 0}


@pytest.fixture
def job(tmp_path):
    TABLE.to_parquet(path := tmp_path / "rows.parquet")

    def job(rows, split, params, world=1, **train):
        data = {"train": str(path), "features": FEATURES, "split": {"folds": 5} | split} | rows
        train = {"rounds": ROUNDS, "params": {"max_depth": 3} | params} | train
        return ThreadedTask(tmp_path, {"data": data, "train": train}, world)

    return job


def plain_folds(job, rows, params, rounds, *, shared_bins):
    """Each fold's metrics by round, from `xgboost.train` on a matrix of just that fold's rows."""
    shard = job.tasks[0]._setup.shard
    table = TABLE.astype({"town": "category"})
    names = {"label": "label", "group": "qid"}
    if "labelUpper" in rows:
        names = {"label": "label_lower_bound", "labelUpper": "label_upper_bound"}

    def matrix(kind, numbers, **options):
        own = table.iloc[numbers]
        fields = {field: own[rows[name]] for name, field in names.items() if name in rows}
        return kind(own[FEATURES], enable_categorical=True, nthread=1, **fields, **options)

    bins = matrix(xgboost.QuantileDMatrix, shard.numbers("train")) if shared_bins else None
    classes = {"num_class": 3} if "multi" in params.get("objective", "") else {}
    for fold in map(shard.fold, range(5)):
        learnt, scores = matrix(xgboost.QuantileDMatrix, fold.numbers("train"), ref=bins), {}
        evals = [(matrix(xgboost.DMatrix, fold.numbers("validation")), "validation")]
        settings = {"max_depth": 3, "nthread": 1} | params | classes
        xgboost.train(settings, learnt, rounds, evals=evals, evals_result=scores, verbose_eval=False)
        yield scores["validation"]


@pytest.mark.parametrize("case", [*SHARED, *APART])
def test_five_folds_give_the_scores_of_plain_xgboost(job, case):
    rows, split, params = (SHARED | APART)[case]
    ours = job(rows, split, params).run()
    plain = list(plain_folds(ours, rows, params, ROUNDS, shared_bins=case in SHARED))
    for name, found in ours.result.details["crossValidation"]["metrics"].items():
        curves = np.array([fold[name] for fold in plain])
        assert found["values"] == pytest.approx(curves[:, -1], rel=1e-7)
        assert ours.result.details["history"][f"validation-{name}"] == pytest.approx(curves.mean(0), rel=1e-7)
        assert ours.result.metrics[f"validation-{name}"] == pytest.approx(curves[:, -1].mean(), rel=1e-7)
        assert ours.result.metrics[f"validation-{name}-std"] == pytest.approx(curves[:, -1].std(), rel=1e-4)
    if not why_single_rank(params.get("objective")):
        changing = job(rows, split, params, world=3).run(2).resize(2).run(2, changeover=True).replace(0).run()
        assert changing.result.trees_sha256 == ours.result.trees_sha256
        assert changing.result.details["history"] == ours.result.details["history"]
        assert changing.result.metrics == pytest.approx(ours.result.metrics)


def test_the_baseline_learns_from_each_folds_own_rows_and_is_their_mean(job):
    done = job(*SHARED["in time"][:2], {}, world=2).run()
    shard, errors = job(*SHARED["in time"][:2], {}).tasks[0]._setup.shard, []
    for fold in map(shard.fold, range(5)):
        learnt, held = (TABLE.amount.iloc[fold.numbers(name)] for name in ("train", "validation"))
        errors.append(np.sqrt(np.mean((held - learnt.mean()) ** 2)))
    assert done.result.details["baseline"]["metrics"] == {"validation-rmse": pytest.approx(np.mean(errors))}


def test_it_stops_on_the_mean_and_trains_so_long_on_all_but_the_test_rows(job, tmp_path, monkeypatch):
    built = []
    monkeypatch.setattr(
        BinnedMatrix, "__init__", lambda self, m: built.append(setattr(self, "matrix", m) or m)
    )
    rows, split, params = SHARED["stratified"]
    params = params | {"eta": 1}
    ours = job(rows, split, params, rounds=50, earlyStopping={"rounds": 3}).run()
    assert sum(matrix.num_row() > 100 for matrix in built) == 1
    means = np.mean([fold["logloss"] for fold in plain_folds(ours, rows, params, 20, shared_bins=True)], 0)
    best = next(n for n in range(1, 17) if np.argmin(means[: n + 3]) == n - 1)
    assert ours.result.details["bestRound"] == ours.result.round == best
    assert len(ours.result.details["history"]["validation-logloss"]) == best + 3 < 20
    spec = ours.spec.document()
    spec["data"]["split"], spec["train"] = split, {"rounds": best, "params": spec["train"]["params"]}
    assert ThreadedTask(tmp_path, spec).run().model == ours.model


@pytest.mark.parametrize("params", REPLAYED, ids=str)
@pytest.mark.filterwarnings("ignore:.*dart")
def test_folds_that_replay_their_trees_survive_losses(job, params):
    case = {"label": "amount"}, {"folds": 2}, params
    unbroken, broken = job(*case, world=2).run(), job(*case, world=2)
    while not broken.run(3).result:
        broken.replace(1)
    assert (broken.model, broken.result.metrics) == (unbroken.model, unbroken.result.metrics)


@pytest.mark.filterwarnings("ignore:.*dart")
def test_under_dropout_the_folds_are_scored_as_they_were_at_the_best_round(job):
    case = {"label": "amount"}, {"folds": 2}, {"booster": "dart", "rate_drop": 0.5, "eta": 1}
    stopped = job(*case, rounds=40, earlyStopping={"rounds": 3, "minDelta": 0.05})
    while not stopped.run(2).result:
        stopped.replace(0)
    (trial,) = stopped.log.trials
    assert trial.rounds_run == trial.rounds + 3
    no_further = job(*case, rounds=trial.rounds).run()
    assert (stopped.model, stopped.result.metrics) == (no_further.model, no_further.result.metrics)


@pytest.mark.parametrize("params", [{}, CLASSES, {"min_child_weight": 0}], ids=str)
def test_ranks_that_would_lack_a_fold_sit_out(tmp_path, params):
    TABLE[:9].assign(grade=[0, 1, 2] * 3).to_parquet(path := tmp_path / "few.parquet")
    data = {"train": str(path), "features": ["a"], "label": "grade", "split": {"folds": 3, "time": "amount"}}
    spec = {"data": data, "train": {"rounds": 2, "params": params}}
    one, four = (ThreadedTask(tmp_path, spec, world).run() for world in (1, 4))
    assert four.loaded.ranks < 4
    assert four.result.metrics == pytest.approx(one.result.metrics)


def test_a_fold_of_one_class_is_named_as_the_cause_of_a_missing_mean(tmp_path):
    TABLE[:50].assign(sign=[1] * 2 + [0] * 48).to_parquet(path := tmp_path / "rare.parquet")
    data = {"train": str(path), "features": ["a"], "label": "sign", "split": {"folds": 3}}
    result = ThreadedTask(tmp_path, {"data": data, "train": {"rounds": 1, "params": BINARY}}).run().result
    assert [warning.split(",")[0] for warning in result.warnings] == ["validation-auc has no mean"]
