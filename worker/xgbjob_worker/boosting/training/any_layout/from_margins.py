"""Keeps a rank's matrix for good, and starts each generation with an empty booster on the margins so far."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from xgbjob_api.protocol.report import Step
from xgbjob_api.reasons import Reason
from xgbjob_worker.boosting.meta_info import MetaInfo
from xgbjob_worker.boosting.model.export import feature_types
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.scoring.round_scorer import RoundScorer
from xgbjob_worker.boosting.scoring.scorer import MarginScorer, ModelScorer
from xgbjob_worker.boosting.training import heap
from xgbjob_worker.boosting.training.any_layout import saved_margins
from xgbjob_worker.boosting.training.any_layout.binned_matrix import BinnedMatrix, MarginBooster
from xgbjob_worker.boosting.training.any_layout.bins import Bins
from xgbjob_worker.boosting.training.any_layout.draws import Draws
from xgbjob_worker.boosting.training.any_layout.finished_rounds import FinishedRounds
from xgbjob_worker.boosting.training.any_layout.intercept import Intercept
from xgbjob_worker.boosting.training.any_layout.raw_rows import MarginCheck, RawRows
from xgbjob_worker.boosting.training.matrices import RowSplitMatrixBuilder
from xgbjob_worker.boosting.training.resumable import HeldRounds, ResumableBooster
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.checkpoint.journal import History, Segment
from xgbjob_worker.data import Shard
from xgbjob_worker.errors import JobError
from xgbjob_worker.metrics import rounded
from xgbjob_worker.rank.collective import alone, on_any_rank
from xgbjob_worker.rank.margins import Cut, Margins, Numbers, cuts_of
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.tracker_view import TrackerView

log = logging.getLogger(__name__)

MARGIN_ROUNDS = 16
"""Margins are kept every so many rounds, which bounds the trees that anybody replays."""


@dataclass
class _Binned:
    """What all boosters with one binning of a rank's rows share."""

    bins: Bins | None = None
    matrix: BinnedMatrix | None = None
    numbers: Numbers | None = None


class FromMargins(ResumableBooster):
    """Trains on bins, an intercept and draws that no layout changes."""

    _group: ProcessGroup
    _booster: MarginBooster
    _scorer: RoundScorer | None
    _intercept: Intercept

    def __init__(self, setup: TrainingSetup) -> None:
        self._setup, self._params = setup, setup.booster_params
        self._rounds = FinishedRounds()
        self._rows = RawRows.of(setup)
        self._binned = setup.matrices.get(_Binned, setup.binning)
        self._kept: Margins | None = None if setup.is_trial else saved_margins.take(setup.shard)
        """The margins of a recent round, which outlive a generation, and a restart in the pod."""
        self._held_out: dict[str, NDArray[np.float32]] = {}
        """The validation rows' margins after the last finished round, if the job has such rows."""
        self._held_out_scorers: dict[str, MarginScorer] = {}
        self._cuts: list[Cut] = []

    def inherit(self, held: HeldRounds) -> None:
        if isinstance(held, FinishedRounds):
            self._rounds = held

    def prepare(self, tracker: TrackerView) -> None:
        if not self._rows.counts["train"]:  # It sits out.
            return
        binned, binning = self._binned, self._setup.binning
        if shared := tracker.bins(binning):
            binned.bins = Bins.decode(shared)
        elif binned.bins:
            tracker.share_bins(binning, binned.bins.encode())
        if binned.bins:
            self._build(binned.bins, tracker.check)
        segments = tracker.rounds_so_far()
        if segments and segments[-1].end >= len(self._rounds):
            self.restore(segments, 0)
            self._check.follow(len(self._rounds), self._intercept, self._rounds.between)
            if self._kept:
                self._kept = self._caught_up(self._kept, tracker.check)

    def restore(self, segments: list[Segment], ranks: int) -> None:
        kept = self._rounds.restore(segments)
        if "_check" in vars(self):  # Making it takes a pass over the rows, which most trials never need.
            self._check.forget_after(kept)
        if self._kept and self._kept.round > len(self._rounds):
            self._kept = None
        if segments:
            model = self._rounds.between(0, 1).head["learner"]["learner_model_param"]
            self._intercept = Intercept.given(model["base_score"], self._params)

    def start(self, group: ProcessGroup) -> str:
        setup, binned, self._group = self._setup, self._binned, group
        if on_any_rank(binned.bins is None):
            setup.context.steps.begin(Step.BUILDING)
            binned.bins = Bins.derive(setup.shard, setup.chosen.max_bin, setup.threads, group.check)
            if group.rank == 0:
                group.share_bins(setup.binning, binned.bins.encode())
        if not self.history:
            self._intercept = Intercept.estimate(self._split, self._params)
        assert binned.bins
        matrix = self._build(binned.bins, group.check)
        setup.context.steps.begin(Step.RESUMING if self.history else Step.BUILDING)
        margins = self._margins_to_start_from(group)
        self._kept = margins if margins.round or setup.initial else None  # Others are quickly made again.
        self._held_out = {name: own for name, own in margins.values.items() if name != "train"}
        own = self._draws.params | {"base_score": self._intercept.base_score}
        self._scorer, self._held_out_scorers = None, {}
        if not setup.is_trial:
            self._cuts = self._cuts or cuts_of(self._numbers, margins.values["train"].shape[1])
            binned.numbers = None  # They would add 8 bytes a row to the peak.
            params, scored = self._params | own, {"train": matrix.matrix}
            self._scorer = RoundScorer(params, scored, any_layout=True, numbers=setup.shard.numbers)
        self._booster = matrix.booster(
            self._scorer.params if self._scorer else setup.unscored_params | own, margins.values["train"]
        )
        self._rounds.follow(self._booster.booster)
        return setup.context.device.name

    def boost(self, confirm: Callable[[], None]) -> dict[str, float]:
        round_, booster = len(self._rounds), self._booster.booster
        self._booster.update(round_, self._draws.seed(round_), self._drawn(round_))
        if self._setup.is_trial and self._setup.spec.data.folds:  # So only one fold at a time has its own.
            self._booster.renew_updaters()
        held_out = {
            name: self._rows.after_last_round(name, before, booster)
            for name, before in self._held_out.items()
        }
        scores = self._scorer.score(booster) if self._scorer else {}
        for name, margins in self._to_score(held_out).items():
            scores |= self._scorer_of(name).score([margins.ravel()], self._setup.chosen.metrics)
        confirm()
        self._held_out = held_out
        self._rounds.history.append(rounded(scores))
        if len(self._rounds) % MARGIN_ROUNDS == 0:
            self._keep_margins()
        return self.history[-1]

    def verify(self) -> None:
        """Fails the job on all ranks if one's margins are not the model's, so that none saves the trees."""
        if on_any_rank(not self._passes(self._current_margins())):
            raise JobError(
                Reason.DIVERGED,
                f"After round {len(self._rounds)}, XGBoost's margins are not those of its trees, so the "
                "rounds since the last checkpoint were not saved. Use an image with a tested XGBoost.",
            )

    def hand_over(self, group: ProcessGroup) -> None:
        self._kept = self._current_margins()
        if not self._setup.is_trial:
            group.margins.wait()
            group.margins.put(self._kept, self._cuts, self._totals)
            group.margins.wait()

    def save_margins(self, room: int) -> None:
        if (kept := self._kept) and not self._setup.is_trial:
            saved_margins.save(kept, self._setup.shard, room)

    def release(self) -> FinishedRounds:
        return self._rounds.release()

    @property
    def history(self) -> History:
        return self._rounds.history

    def since(self, start: int) -> Segment:
        return self._rounds.since(start)

    def first(self, rounds: int) -> Forest:
        return self._rounds.between(0, rounds)

    @property
    def _split(self) -> Shard:
        """The rows that it learns from, and those that it is scored on."""
        return self._setup.shard

    def _drawn(self, round_: int) -> NDArray[np.bool_] | None:
        """The rows of the matrix that a round learns from, unless it learns from all."""
        return self._draws.rows(round_)

    def _to_score(self, held_out: Mapping[str, NDArray[np.float32]]) -> Mapping[str, NDArray[np.float32]]:
        """The margins of the validation rows of `_split`, given those of the rows outside the matrix."""
        return held_out

    @property
    def _numbers(self) -> Numbers:
        if self._binned.numbers is None:
            self._binned.numbers = {name: self._setup.shard.numbers(name) for name in self._rows.counts}
        return self._binned.numbers

    @property
    def _totals(self) -> dict[str, int]:
        return {name: self._setup.shard.rows[name] for name in self._rows.counts}

    @cached_property
    def _draws(self) -> Draws:
        return Draws(self._params, self._numbers["train"])

    @cached_property
    def _check(self) -> MarginCheck:
        return MarginCheck(self._rows)

    def _build(self, bins: Bins, check: Callable[[], None]) -> BinnedMatrix:
        """This rank's matrix, which it builds once, and alone."""
        if self._binned.matrix is None:
            setup, schema = self._setup, self._setup.shard.schema
            setup.context.steps.begin(Step.BUILDING)
            heap.trim()
            options = {"feature_types": feature_types(schema), "enable_categorical": True}
            reference = alone(
                bins.reference, schema.num_features, max_bin=setup.chosen.max_bin, nthread=1, **options
            )
            matrix = alone(RowSplitMatrixBuilder(setup).on_bins_of, reference, check)
            self._binned.matrix = BinnedMatrix(matrix)
            heap.trim()
        return self._binned.matrix

    def _margins_to_start_from(self, group: ProcessGroup) -> Margins:
        """The margins after the finished rounds, by way of the newest that pass the check."""
        for kept in self._candidates(group):
            if self._passes(margins := self._caught_up(kept, group.check)):
                return margins
            log.warning("The margins of round %d are not the model's, and are not used", kept.round)
        return self._caught_up(self._rows.at_start(self._intercept), group.check)

    def _candidates(self, group: ProcessGroup) -> Iterator[Margins]:
        """This rank's own margins if they are recent, and then the tracker's."""
        done = len(self._rounds)
        if self._kept and done - self._kept.round <= MARGIN_ROUNDS:
            yield self._kept
        if done and not self._setup.is_trial and (stored := group.margins.newest(self._numbers, done)):
            yield stored

    def _caught_up(self, margins: Margins, check: Callable[[], None]) -> Margins:
        if (done := len(self._rounds)) == margins.round:
            return margins
        log.info("Replaying %d rounds on the margins of round %d", done - margins.round, margins.round)
        return self._rows.replay(margins, self._rounds.between(margins.round, done), check)

    def _passes(self, margins: Margins) -> bool:
        return self._check.passes(margins, self._intercept, self._rounds.between)

    def _current_margins(self) -> Margins:
        return Margins(len(self._rounds), {"train": self._booster.margins(), **self._held_out})

    def _keep_margins(self) -> None:
        """Keeps this round's margins, and sends them to the tracker unless it lags behind. Collective."""
        self._kept = self._current_margins()
        if not (self._setup.is_trial or on_any_rank(self._group.margins.busy)):
            self._group.margins.put(self._kept, self._cuts, self._totals)

    def _scorer_of(self, dataset: str) -> MarginScorer:
        if dataset not in self._held_out_scorers:
            setup = self._setup
            scorer = ModelScorer(self._booster.booster, setup.context.device, self._params, any_layout=True)
            fields = MetaInfo.of(self._split.batches(dataset)).fields()
            self._held_out_scorers[dataset] = MarginScorer(scorer, dataset, fields, self._split.numbers)
        return self._held_out_scorers[dataset]
