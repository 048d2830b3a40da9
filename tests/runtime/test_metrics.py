"""Every round's metrics over several ranks, against one process that scores all rows."""

import numpy as np
import pytest
import xgboost

from tests.runtime import shops
from tests.runtime.communicators import on_ranks
from tests.runtime.jobs import run
from xgbjob_worker.boosting import dry_run
from xgbjob_worker.boosting.scoring import auc
from xgbjob_worker.boosting.scoring.link import identity_booster
from xgbjob_worker.boosting.scoring.round_scorer import RoundScorer
from xgbjob_worker.boosting.training.replay import ReplayedBooster
from xgbjob_worker.metrics import parse_metrics

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROUNDS = 4
TABLE = shops.table(2400).sort_values("amount").assign(chance=lambda t: 1 / (1 + np.exp(-t.amount)))
HELD = shops.table(800, seed=1).sort_values("bought")
HELD["chance"] = HELD.bought * 0.8
BOTH = ["auc", "aucpr"]
CASES = {
    "binary": ("bought", {"objective": "binary:logistic", "eval_metric": ["auc", "logloss", "aucpr"]}),
    "weights": ("bought", {"objective": "binary:logistic", "eval_metric": BOTH}),
    "soft labels": ("chance", {"objective": "reg:logistic", "eval_metric": BOTH}),
    "hinge": ("bought", {"objective": "binary:hinge", "eval_metric": BOTH}),
    "classes": ("grade", {"objective": "multi:softmax", "num_class": 4, "eval_metric": BOTH}),
    "no queries": (
        "bought",
        {"objective": "binary:logistic", "eval_metric": ["ams@0.2", "pre@300", "error"]},
    ),
}


def matrix(frame, label, weighted):
    return xgboost.DMatrix(
        frame[["price", "visits"]], frame[label], weight=frame.weight if weighted else None
    )


def boost_on_three(kind, *, private=False):
    """The history, and what one process makes of the same trees. Two of the ranks lack a class."""
    label, params = CASES[kind]
    params = params | {"device": "cpu", "nthread": 1, "max_depth": 4}

    def matrices(train, validation):
        frames = {"train": train, "validation": validation}
        return {name: matrix(frame, label, kind == "weights") for name, frame in frames.items()}

    def rank(number):
        cuts = slice(*[0, 300, 1900, None][number:][:2]), slice(*[0, 100, 700, None][number:][:2])
        replayed, own = ReplayedBooster([], appends=True), matrices(TABLE[cuts[0]], HELD[cuts[1]])
        replayed.start(params, own, RoundScorer(params, own, private=private))
        return [replayed.boost() for _ in range(ROUNDS)], replayed.first(ROUNDS).buffer()

    (history, model), *others = on_ranks(3, rank)
    assert all(theirs == history for theirs, _ in others)
    sets = [(rows, name) for name, rows in matrices(TABLE, HELD).items()]
    booster = xgboost.Booster(params, model_file=model)
    return history, [parse_metrics(booster[: n + 1].eval_set(sets)) for n in range(ROUNDS)]


@pytest.mark.parametrize("kind", CASES)
def test_few_rows_score_exactly_as_in_one_process(kind):
    history, expected = boost_on_three(kind)
    assert [list(metrics) for metrics in history] == [list(metrics) for metrics in expected]
    assert history == [pytest.approx(metrics, abs=1e-7) for metrics in expected]


@pytest.mark.parametrize("kind", [kind for kind in CASES if kind != "no queries"])
def test_histograms_give_the_pooled_areas_and_move_no_rows(kind, monkeypatch):
    monkeypatch.delattr(auc.RowGatherer, "of")
    history, expected = boost_on_three(kind, private=True)
    assert history == [pytest.approx(metrics, abs=2e-4) for metrics in expected]


def test_many_rows_come_within_a_millionth():
    random = np.random.default_rng(0)
    margins = random.normal(-3, 2, 300_000).astype(np.float32)
    label = (random.random(len(margins)) < 1 / (1 + np.exp(-margins))).astype(np.float32)
    halves = np.array_split(np.argsort(margins), 2)

    def rank(number):
        own = halves[number]
        return auc.DistributedAuc("binary:logitraw", label[own], None, private=False).areas(
            margins[own, None]
        )

    rows = xgboost.DMatrix(margins[:, None], label, base_margin=margins)
    exact = xgboost.train({"objective": "binary:logitraw", "eta": 0, "eval_metric": BOTH}, rows, 1).eval(
        rows, ""
    )
    assert list(on_ranks(2, rank)[0].values()) == pytest.approx(list(parse_metrics(exact).values()), abs=1e-6)


def test_a_rank_with_no_held_out_query_does_not_count_as_a_perfect_one(tmp_path):
    few = shops.table(8, seed=3)
    few.to_parquet(tmp_path / "few.parquet")
    params = {"objective": "rank:ndcg", "eval_metric": "ndcg"}
    data = {"group": "query", "validation": str(tmp_path / "few.parquet")}
    done = run(shops.job(tmp_path, label="grade", rounds=2, params=params, data=data), tmp_path).succeeded()
    alone = shops.score(done.model_path, {"validation": shops.matrix(few, "grade", qid=few["query"])}, params)
    assert done.report["history"]["validation-ndcg"][-1] == pytest.approx(alone["validation-ndcg"])
    assert alone["validation-ndcg"] < 1


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("aft-nloglik", {"objective": "survival:aft", "aft_loss_distribution": "logistic"}),
        ("aft-nloglik", {"objective": "survival:aft", "aft_loss_distribution_scale": 2}),
        ("mphe", {"objective": "reg:pseudohubererror", "huber_slope": 5}),
        ("mphe", {"huber_slope": 5}),
        ("quantile", {"objective": "reg:quantileerror", "quantile_alpha": 0.9}),
        ("quantile", {"quantile_alpha": 0.9}),
        ("ndcg", {"objective": "rank:ndcg", "ndcg_exp_gain": False}),
        ("tweedie-nloglik@1.2", {"objective": "reg:tweedie", "tweedie_variance_power": 1.2}),
    ],
)
def test_a_booster_with_no_trees_scores_by_the_settings_of_its_metrics(metric, params, named):
    label = np.float32([1, 4, 2, 3])
    bounds = {"label_lower_bound": label, "label_upper_bound": label}
    rows = xgboost.DMatrix(np.ones((4, 1)), label, base_margin=[0.3, 0.1, 2, 1], **bounds)
    params = params | {"nthread": 1} | ({"eval_metric": [metric]} if named else {})
    assert identity_booster(params).eval(rows) == dry_run.fit(params | {"eta": 0}).eval(rows)
