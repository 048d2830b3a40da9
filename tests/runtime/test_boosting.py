"""Our own handling of models and metrics, against real XGBoost in one process."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xgboost

from tests.runtime import shops
from tests.runtime.communicators import on_ranks
from xgbjob_api.spec import EarlyStopping
from xgbjob_worker.boosting.params.train_params import ADDED_PARAMS
from xgbjob_worker.boosting.scoring.round_scorer import RoundScorer
from xgbjob_worker.boosting.training.replay import ReplayedBooster
from xgbjob_worker.early_stopping import EarlyStopper
from xgbjob_worker.errors import JobError
from xgbjob_worker.rank import collective
from xgbjob_worker.tracker.rabit import Rabit


@pytest.mark.parametrize("method", ["hist", "approx"])
@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:pseudohubererror"])
def test_sampling_resumes_exactly(objective, method):
    params = {
        "objective": objective,
        "tree_method": method,
        "subsample": 0.5,
        "colsample_bynode": 0.5,
        "device": "cpu",
        "nthread": 1,
    } | ADDED_PARAMS

    def grow(segments, rounds):
        booster = ReplayedBooster(segments, appends=True)
        matrices = {"train": shops.matrix(shops.table(), "amount")}
        booster.start(params, matrices, RoundScorer(params, matrices))
        while len(booster.history) < rounds:
            booster.boost()
        return booster.since(0)

    assert grow([grow([], 3)], 6).digest == grow([], 6).digest


@pytest.mark.parametrize("metric", ["logloss", "auc", "ndcg@5", "mape", "map"])
def test_early_stopping_decides_as_xgboosts_callback(metric):
    seeded, booster = random.Random(metric), xgboost.Booster()
    for _ in range(50):
        rule = EarlyStopping(rounds=seeded.randint(1, 4), min_delta=seeded.choice([0, 0.125]))
        ours = EarlyStopper(rule, f"validation-{metric}")
        theirs = xgboost.callback.EarlyStopping(rounds=rule.rounds, min_delta=rule.min_delta)
        values = []
        while not ours.stopped:
            values.append(seeded.randrange(16) / 16)
            ours.record({ours.key: values[-1]})
            assert theirs.after_iteration(booster, len(values) - 1, {"v": {metric: values}}) == ours.stopped
            assert booster.best_iteration == ours.best - 1


def test_our_collective_calls_span_all_ranks(monkeypatch):
    monkeypatch.setattr(collective, "GATHER_CHUNK", 4)
    values_by_rank = [
        np.arange(5, dtype=np.float32),
        np.empty(0, np.float32),
        np.array([np.inf, -1, 2, 3, 4, 5], np.float32),
    ]
    rabit = Rabit("127.0.0.1", len(values_by_rank))

    def rank(number):
        with collective.Communicator(rabit.arguments, number, None).open():
            agreement = (
                collective.same_on_all_ranks("00ff"),
                collective.same_on_all_ranks("00ff" if number else "01fe"),
            )
            return (
                collective.gather_to_first(values_by_rank[number]),
                agreement,
                collective.on_any_rank(number == 2),
            )

    with ThreadPoolExecutor(len(values_by_rank)) as threads:
        pooled, agreements, flags = zip(*threads.map(rank, range(len(values_by_rank))), strict=True)
    rabit.stop()
    assert [list(values) for values in pooled] == [list(np.concatenate(values_by_rank)), [], []]
    assert set(agreements) == {(True, False)}
    assert set(flags) == {True}


def test_a_communicator_is_left_even_if_the_first_try_fails(monkeypatch):
    finalize, failed = xgboost.collective.finalize, set()

    def failing_once():
        if (rank := xgboost.collective.get_rank()) not in failed:
            failed.add(rank)
            raise xgboost.core.XGBoostError("Failed to shutdown.")
        finalize()

    monkeypatch.setattr(xgboost.collective, "finalize", failing_once)
    assert on_ranks(2, lambda rank: rank, then=xgboost.collective.is_distributed) == [False, False]


def test_early_stopping_refuses_a_metric_that_never_has_a_value():
    stopper = EarlyStopper(EarlyStopping(rounds=2), "validation-auc")
    stopper.record({"validation-auc": np.nan})
    with pytest.raises(JobError, match="validation-auc, which was NaN in every round"):
        stopper.require_a_best()
    stopper.record({"validation-auc": 0.5})
    stopper.require_a_best()
    assert stopper.best == 2
