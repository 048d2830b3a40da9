"""The rules, for a job whose round starts over with each trial."""

import math

from tests.unit.lifecycle.world import working
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.protocol.report import Stage, Step
from xgbjob_api.status import BestTrial, Progress, Tuning

BEST = BestTrial(trial=2, score=0.91, rounds=40, params={"eta": 0.1})


def after(trials, round, score=0.7, best=BEST):
    """A report's fields at a round of the training that follows so many of five trials."""
    return {
        "progress": Progress(round=round, rounds=100, earlier_rounds=100 * trials),
        "tuning": Tuning(metric="validation-auc", trials=5, done=trials, best=best if trials else None),
        "metrics": {"validation-auc": score},
        "watched": "validation-auc",
    }


def test_a_loss_at_an_earlier_round_of_a_later_trial_is_no_repeat():
    world, repeats = working(), []
    for trials, round in (0, 50), (1, 20), (2, 20), (2, 20):
        world.work(None, **after(trials, round)).set("worker-1", ReplicaState.LOST).settle()
        repeats.append(world.status.ledger.repeats)
    assert repeats == [0, 0, 0, 1]


def test_a_new_tracker_erases_no_trial_and_is_believed_once_it_is_further_on():
    world = working().work(None, **after(2, 30))
    before = world.status
    world.exit("tracker", 137).settle()
    for fields in ({}, after(0, 0), after(1, 90)):
        world.report(Stage.GATHERING, ranks=[], **fields).settle()
        assert (world.status.tuning, world.status.watched) == (before.tuning, before.watched)
        assert world.status.rounds_done == 230
    world.report(Stage.LOADING, **after(3, 0)).settle()
    assert (world.status.tuning.done, world.status.progress.round) == (3, 0)


def test_the_best_trial_is_watched_from_the_first_ones_end_until_the_model_is_scored():
    world = working()
    shown = [world.work(None, **after(trials, 30)).status.watched for trials in (0, 2, 5)]
    assert shown == ["validation-auc=0.7", "validation-auc=0.91", "validation-auc=0.91"]
    world.report(Stage.SUCCEEDED, **after(5, 40, score=0.92)).settle()
    assert (world.status.watched, world.status.tuning.best) == ("validation-auc=0.92", BEST)


def test_the_best_trial_is_stored_small_and_finite():
    long = BEST.replace(params={"eta": 0.1, "interaction_constraints": [list(range(5000))]})
    params = working().work(None, **after(2, 1, best=long)).status.tuning.best.params
    assert (params["eta"], len(params["interaction_constraints"])) == (0.1, 203)
    assert working().work(None, **after(2, 1, best=BEST.replace(score=math.inf))).status.tuning.best is None


def test_a_kill_for_memory_names_its_trial():
    world = working(backoffLimit=0).work(None, **after(2, 30))
    world.report(ranks=[rank.replace(step=Step.TRAINING) for rank in world.seen.report.ranks], **after(2, 30))
    world.exit("worker-0", 137, reason="OOMKilled").settle()
    assert "training round 31 of trial 3" in world.status.message
