"""What `tune.space` may hold, what is drawn from it, and which trials are pruned."""

import json

import pytest

from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting.params.train_params import prepare_params
from xgbjob_worker.checkpoint.trials import Trial, TrialLog
from xgbjob_worker.errors import JobError
from xgbjob_worker.tuning import study
from xgbjob_worker.tuning.space import Space


def spec_of(params=None, more=None, **tune):
    data = {"train": "/never/read.csv", "label": "y", "split": {"validation": 0.2}}
    train = {"rounds": 1000, "params": params or {}}
    return JobSpec.model_validate({"data": data, "train": train, "tune": {"trials": 9} | tune} | (more or {}))


def space_of(params=None, **tune):
    spec = spec_of(params, **tune)
    return Space.of(spec, prepare_params(spec))


def between(low, high, **more):
    return {"min": low, "max": high, **more}


@pytest.mark.parametrize(
    ("tune", "cause"),
    [
        ({"space": {"max_dept": between(1, 5)}}, "the nearest is max_depth"),
        ({"space": {"n_estimators": between(1, 5)}}, "set train.rounds; early stopping"),
        ({"space": {"eta": between(0.1, 1), "learning_rate": between(0.1, 1)}}, "two of its names"),
        ({"space": {"objective": {"values": ["reg:gamma"]}}}, "could not be compared"),
        ({"space": {"nthread": between(1, 5)}}, "does not change the model"),
        ({"space": {"max_depth": between(1.5, 5)}}, "whole numbers"),
        ({"space": {"eta": between(0.1, float("inf"))}}, "finite numbers"),
        ({"space": {"max_bin": between(16, 512)}}, "needs values, at most 4"),
        ({"space": {"subsample": between(0.5, 1.5)}}, "subsample has 1.5, which no trial could use"),
        ({"space": {"grow_policy": {"values": ["depthwise", "leafwise"]}}}, "has leafwise, which no trial"),
        ({"space": {"grow_policy": between(1, 2)}}, "no trial could use"),
        ({"space": {"tweedie_variance_power": between(1.1, 1.9)}}, "has no effect with this objective"),
        ({"space": {"max_depth": {"values": [3, 3]}}}, "has 3 twice"),
        ({"space": {"max_depth": {"values": [3, None]}}}, "an empty value"),
        ({"space": {"tree_method": {"values": ["hist", "exact"]}}}, "several workers"),
        ({"sampler": "grid"}, "needs tune.space"),
        ({"sampler": "grid", "space": {"eta": between(0.1, 1)}}, "give tune.space.eta as values"),
        ({"sampler": "grid", "space": {"max_leaves": between(1, 10**9)}}, "over 100,000 points"),
    ],
)
def test_a_bad_space_is_refused_with_no_data(tune, cause):
    with pytest.raises(JobError, match=cause):
        space_of(**tune)


def test_the_default_space_suits_the_objective():
    assert "subsample" in space_of().dimensions
    assert "subsample" not in space_of({"objective": "rank:ndcg"}).dimensions
    assert {"max_leaves", "max_depth"} & space_of({"max_leaves": 31}).dimensions.keys() == {"max_leaves"}


def test_tpe_finds_a_narrow_optimum_sooner_than_chance():
    def distances(sampler):
        tune = {"sampler": sampler, "space": {"gamma": between(1000, 1001)}}
        spec, space = spec_of(**tune), space_of(**tune)
        log = TrialLog(
            metric="validation-rmse", trials=[Trial(trial=1, state="complete", params={}, score=9)]
        )
        for number in range(2, 42):
            params = study.suggest(spec.tune, space, log)
            assert 1000 <= params["gamma"] == round(params["gamma"], 2) <= 1001
            trial = Trial(trial=number, state="complete", params=params, score=abs(params["gamma"] - 1000.8))
            log = log.replace(trials=[*log.trials, trial])
        return sum(trial.score for trial in log.trials[-20:])

    assert distances("tpe") < 0.6 * distances("random")


@pytest.mark.parametrize(
    ("pace", "limit", "pruned_at"), [(0.12, 0.9, None), (0.5, 0.7, 10), (0.001, 1, 10), (0.15, 0.79, 80)]
)
def test_a_trial_is_pruned_for_where_it_is_heading_and_not_for_being_behind(pace, limit, pruned_at):
    def rounds_until_pruned(pruner, pace, limit):
        return next((n for n in range(1, 100) if pruner.prunes(limit * (1 - (1 - pace) ** n))), None)

    log = TrialLog(metric="validation-auc")
    first = study.Pruner(log, 100)
    assert rounds_until_pruned(first, 0.5, 0.8) is None
    log = log.replace(trials=[Trial(trial=1, state="complete", params={}, score=0.8, rungs=first.rungs)])
    assert rounds_until_pruned(study.Pruner(log, 100), pace, limit) == pruned_at


def test_the_ranks_that_write_best_yaml_get_references_to_secrets_and_no_values():
    reference = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s3", "key": "key"}}}
    env = {
        "env": [{"name": "PASSWORD", "value": "hunter2"}, reference],
        "envFrom": [{"secretRef": {"name": "s3"}}],
    }
    told = json.loads(Assignment(name="a", uid="1", home="/h", spec=spec_of(more=env)).encode())["spec"]
    assert (told["env"], told["envFrom"]) == ([reference], env["envFrom"])


@pytest.mark.parametrize(("rounds", "stopped_at", "pruned"), [(2000, 40, False), (100, 100, True)])
def test_a_low_eta_gets_more_rounds_only_if_it_has_the_room_to_finish(rounds, stopped_at, pruned):
    def is_pruned(pruner, eta, floor):
        return any(pruner.prunes(floor + (1 - eta) ** n) for n in range(1, min(rounds, int(25 / eta))))

    log = TrialLog(metric="validation-rmse")
    pruner = study.Pruner(log, rounds)
    is_pruned(pruner, 0.3, floor=0.2)
    first = Trial(trial=1, state="complete", params={}, rounds=30, rounds_run=stopped_at, rungs=pruner.rungs)
    patience = study.patience_for(0.02, 0.3, first, rounds)
    assert is_pruned(study.Pruner(log.replace(trials=[first]), rounds, patience), 0.02, floor=0.1) == pruned
