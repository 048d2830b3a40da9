"""Has Optuna choose a trial's parameters and prune it, from the finished trials and the seed alone.

Each decision gets a new study, since the state of a sampler or a pruner would be lost with its process.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna import distributions, pruners, samplers

from xgbjob_api.spec import Dimension, Tune
from xgbjob_worker.checkpoint.trials import Trial, TrialLog, TrialState
from xgbjob_worker.tuning.space import COUNTS, DEFAULT_ETA, Space

DIGITS = 3
"""A drawn number has no more. They are enough, read well, and hide how a processor rounds."""
FIRST_RUNG = 10
"""The round after which a trial at the default `eta` is first compared. Each next rung is twice as far."""

_STATES = {
    TrialState.COMPLETE: optuna.trial.TrialState.COMPLETE,
    TrialState.PRUNED: optuna.trial.TrialState.PRUNED,
    TrialState.FAILED: optuna.trial.TrialState.FAIL,
}

optuna.logging.set_verbosity(optuna.logging.ERROR)


def suggest(tune: Tune, space: Space, log: TrialLog) -> dict[str, Any]:
    """The parameters of the next trial. The first is no part of this study, since it may lie outside."""
    number = len(log.trials) + 1
    listed = {name: dimension.values for name, dimension in space.dimensions.items()} | dict(space.grid or {})
    shapes = {name: _distribution(name, space.dimensions[name], values) for name, values in listed.items()}
    study = _study(log, sampler=_sampler(tune, space, number))
    for trial in log.trials[1:]:
        own = {n: v.index(trial.params[n]) if v else trial.params[n] for n, v in listed.items()}
        study.add_trial(
            optuna.trial.create_trial(
                state=_STATES[trial.state],
                value=trial.score,
                params=own,
                distributions=shapes,
                intermediate_values=trial.rungs,
            )
        )
    drawn = study.ask(shapes).params
    return {n: v[drawn[n]] if v else _rounded(drawn[n], space.dimensions[n]) for n, v in listed.items()}


class Pruner:
    """Prunes one trial by successive halving, on the score that it is heading for.

    By its score so far, a trial that is only slow would lose to one that has already stalled. So each is
    credited with what it has gained since half its rounds, once more. `patience` stretches its rungs.
    """

    def __init__(self, log: TrialLog, rounds: int, patience: float = 1) -> None:
        self.rungs: dict[int, float] = {}
        self._rounds, self._patience, self._scores = rounds, patience, list[float]()
        halving = pruners.SuccessiveHalvingPruner(min_resource=FIRST_RUNG, reduction_factor=2)
        study = _study(log, sampler=samplers.RandomSampler(0), pruner=halving)
        for earlier in log.trials:
            _replay(study, earlier)
        self._trial = study.ask()

    def prunes(self, score: float) -> bool:
        """Takes the trial's score after each round."""
        self._scores.append(score)
        rung = FIRST_RUNG * 2 ** len(self.rungs)
        if (done := len(self._scores)) < rung * self._patience:
            return False
        doublings = min(1, math.log2(self._rounds / done))
        self.rungs[rung] = score + doublings * (score - self._scores[done // 2 - 1])
        self._trial.report(self.rungs[rung], rung)
        return self._trial.should_prune()


def patience_for(eta: float, first_eta: float, first: Trial | None, rounds: int) -> float:
    """How many times as many rounds a trial gets to reach a rung, since half the `eta` learns half as fast.

    That goes only as far as `rounds` leaves it the room to finish, judging by where the `first` trial has
    stopped early. Where they all run out of rounds, to be slow is to be behind.
    """
    needed = first_eta * first.rounds / rounds if first and first.rounds_run < rounds else DEFAULT_ETA
    return DEFAULT_ETA / min(DEFAULT_ETA, max(eta, needed) or DEFAULT_ETA)


def _replay(study: optuna.Study, earlier: Trial) -> None:
    trial = study.ask()
    for step, score in earlier.rungs.items():
        trial.report(score, step)
        trial.should_prune()  # That enters the score at its rung.
    study.tell(trial, state=optuna.trial.TrialState.PRUNED)


def _study(log: TrialLog, **parts: Any) -> optuna.Study:
    return optuna.create_study(direction="maximize" if log.higher_is_better else "minimize", **parts)


def _sampler(tune: Tune, space: Space, number: int) -> samplers.BaseSampler:
    if space.grid is not None:  # One order of the points, in which a trial has its place.
        return samplers.GridSampler(_places(space.grid), seed=_seed(tune, 0))
    kind = samplers.TPESampler if tune.sampler == "tpe" else samplers.RandomSampler
    return kind(seed=_seed(tune, number))


def _seed(tune: Tune, number: int) -> int:
    return int(np.random.SeedSequence([tune.seed, number]).generate_state(1)[0])


def _places(grid: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[int]]:
    return {name: range(len(values)) for name, values in grid.items()}


def _distribution(
    name: str, dimension: Dimension, values: Sequence[Any] | None
) -> distributions.BaseDistribution:
    """Optuna knows listed values by their places, since a value may itself be a list."""
    if values:
        return distributions.CategoricalDistribution(range(len(values)))
    assert dimension.min is not None
    assert dimension.max is not None
    if name in COUNTS:
        return distributions.IntDistribution(int(dimension.min), int(dimension.max), log=bool(dimension.log))
    return distributions.FloatDistribution(dimension.min, dimension.max, log=bool(dimension.log))


def _rounded(value: float, dimension: Dimension) -> float:
    """Keeps `DIGITS` digits of the number, and more where its range is narrow beside it."""
    assert dimension.min is not None
    assert dimension.max is not None
    if isinstance(value, int):
        return value
    scale = min(abs(value) or 1, dimension.max - dimension.min)
    return min(max(round(value, DIGITS - 1 - math.floor(math.log10(scale))), dimension.min), dimension.max)
