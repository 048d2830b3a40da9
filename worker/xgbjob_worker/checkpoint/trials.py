"""The finished trials of a job that tunes or cross-validates, which stand at the head of its journal.

Such a job does one *fit* after another: each trial, and then its final training. The journal counts their
rounds on and on. When a fit ends, one segment with the `TrialLog` takes the place of all that came before.
"""

import itertools
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Self

from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.spec import JobSpec, Tune
from xgbjob_worker.checkpoint.deflated import Deflated
from xgbjob_worker.checkpoint.journal import Segment, first_line
from xgbjob_worker.metrics import HIGHER_IS_BETTER, metric_family


class TrialState(StrEnum):
    COMPLETE = "complete"
    PRUNED = "pruned"
    FAILED = "failed"


class Trial(Record):
    """One set of parameters, and how it did on the validation rows."""

    trial: int
    """Its number, from 1."""
    state: TrialState
    params: dict[str, Any]
    """What it laid over `train.params`."""
    score: float | None = None
    rounds: int = 0
    """The rounds after which it had that score."""
    rounds_run: int = 0
    seconds: float = 0
    rungs: dict[int, float] = Field(default_factory=dict)
    """By rung, the score that it was heading for when it was compared with the others for pruning."""
    reweighed: bool = False
    """Whether dropout has changed the trees that had the score, in the rounds that followed."""
    error: str | None = None


class Fit(Record):
    """A trial, or the final training with that trial's parameters."""

    trial: int = 1
    params: dict[str, Any] = Field(default_factory=dict)
    final: bool = False


class TrialLog(Record):
    """The trials that have ended, and the fit whose rounds follow in the journal."""

    metric: str | None = None
    """The key of the metric by which they are scored."""
    points: int | None = None
    """How many trials there can be, if the space is a grid."""
    trials: list[Trial] = Field(default_factory=list)
    fit: Fit = Field(default_factory=Fit)
    start: int = 0
    """The journal's round at which that fit starts."""
    folds_of: int | None = None
    """The trial whose folds' trees are stored with the log, to predict the rows that they held out."""

    @classmethod
    def of(cls, journal: Sequence[Segment]) -> Self:
        """Reads the head of a journal. During the first trial it has none."""
        if not (journal and journal[0].skipped):
            return cls()
        return cls.model_validate_json(first_line(journal[0].model())[0])

    def segment(self, folds: Segment | None) -> Segment:
        """The journal's new head, given the rounds of the trial `folds_of`."""
        line = self.model_dump_json().encode() + b"\n"
        return Segment.in_place_of(
            self.start, itertools.chain([line], folds.content.blocks() if folds else ())
        )

    @property
    def higher_is_better(self) -> bool:
        return metric_family((self.metric or "").partition("-")[2]) in HIGHER_IS_BETTER

    def counted(self, tune: Tune | None) -> list[Trial]:
        """The trials that this job has or would have run. An earlier job of its name may have run more."""
        return self.trials[: self._end(tune)[0]]

    def ending(self, tune: Tune | None) -> str | None:
        """What has ended the search, if it is over: its `trials`, its `grid` or its `budget`."""
        return self._end(tune)[1]

    def best(self, tune: Tune | None) -> Trial | None:
        """The complete trial with the best score. Of equals, the first."""
        sign = -1 if self.higher_is_better else 1
        complete = (trial for trial in self.counted(tune) if trial.state is TrialState.COMPLETE)
        return min(complete, key=lambda trial: sign * (trial.score or 0), default=None)

    def decides_rounds(self, spec: JobSpec) -> bool:
        """Whether the running fit is a final training that takes its trial's rounds, with no early stop."""
        return self.fit.final and bool(spec.data.folds or self.trials[self.fit.trial - 1].reweighed)

    def most_rounds(self, spec: JobSpec) -> int:
        """Those of the running fit."""
        assert spec.train
        return self.trials[self.fit.trial - 1].rounds if self.decides_rounds(spec) else spec.train.rounds

    def _end(self, tune: Tune | None) -> tuple[int, str | None]:
        """How many of the trials count, and what has ended the search after them, if anything."""
        budget = tune and tune.budget_seconds
        for count, seconds in enumerate(itertools.accumulate(trial.seconds for trial in self.trials), 1):
            if count >= (tune.trials if tune else 1):
                return count, "trials"
            if count == self.points:
                return count, "grid"
            if budget and seconds >= budget:
                return count, "budget"
        return len(self.trials), None


def folds_in(head: Segment) -> Segment:
    """The rounds of the trial `folds_of`."""
    return Segment.read(Deflated.of(first_line(head.model())[1]))
