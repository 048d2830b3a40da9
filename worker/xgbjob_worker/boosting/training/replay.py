"""Bins rows with XGBoost's collective sketch, and resumes by replaying all the trees so far.

It serves the jobs that `any_layout` cannot, and federated parties, since it sends no rows between ranks.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xgboost

from xgbjob_api.protocol.report import Step
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.model.head import Layout
from xgbjob_worker.boosting.offset import with_offset
from xgbjob_worker.boosting.params import train_params
from xgbjob_worker.boosting.scoring.round_scorer import RoundScorer
from xgbjob_worker.boosting.training import heap
from xgbjob_worker.boosting.training.any_layout.intercept import Intercept
from xgbjob_worker.boosting.training.matrices import Matrices, MatrixBuilder
from xgbjob_worker.boosting.training.resumable import ResumableBooster
from xgbjob_worker.boosting.training.segments import forest_of, segment_of
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.boosting.version import RESEEDS_SINCE, XGBOOST_VERSION
from xgbjob_worker.checkpoint.journal import History, Segment
from xgbjob_worker.metrics import rounded
from xgbjob_worker.rank.collective import on_any_rank
from xgbjob_worker.rank.device import device_of
from xgbjob_worker.rank.process_group import ProcessGroup

SAMPLING = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")


@dataclass
class _Sketched:
    """The matrices that all boosters with one binning of a rank's rows share."""

    matrices: Matrices = field(default_factory=dict)
    corrected_for: object = None
    """The booster whose trees their base margins were corrected for, which no other can use."""


class SketchAndReplay(ResumableBooster):
    """Makes a new booster in each generation, and keeps the matrices for as long as all ranks have theirs."""

    _booster: "ReplayedBooster"

    def __init__(self, setup: TrainingSetup, builder: MatrixBuilder) -> None:
        self._setup, self._builder = setup, builder
        # A matrix of raw values keeps the bins of the first booster that has trained on it.
        self._shared = setup.matrices.get(_Sketched, setup.binning) if setup.chosen.bins_once else _Sketched()
        self._identity = object()

    @property
    def matrices(self) -> Matrices:
        return self._shared.matrices

    def restore(self, segments: list[Segment], ranks: int) -> None:
        self._booster = ReplayedBooster(segments, appends=not self._setup.chosen.drops_trees, ranks=ranks)

    def start(self, group: ProcessGroup) -> str:
        # The bins come from a sketch of all ranks' rows, so if one rank must build, all do.
        shared = self._shared
        if on_any_rank(not shared.matrices or shared.corrected_for not in (None, self._identity)):
            self._setup.context.steps.begin(Step.BUILDING)
            shared.matrices, shared.corrected_for = {}, None  # Frees the old ones first.
            shared.matrices = self._builder.build(group.check, group.note_sketched)
        self._setup.context.steps.begin(Step.RESUMING if self.history else Step.BUILDING)
        params = self._setup.booster_params | train_params.ADDED_PARAMS
        if self._setup.shard.schema.offset and not self._setup.initial:
            params["base_score"] = self._start_at_offsets().base_score
        if self._booster.rebinned:
            shared.corrected_for = self._identity
            self._correct_margins()
        scored = {"validation": self.matrices["validation"]} if self._setup.is_trial else self.matrices
        scorer = RoundScorer(params, scored, by_columns=self._builder.by_columns, private=self._setup.private)
        self._booster.start(params, self.matrices, scorer, group.check)
        return self._booster.device

    def boost(self, confirm: Callable[[], None]) -> dict[str, float]:
        return self._booster.boost(confirm)

    @property
    def history(self) -> History:
        return self._booster.history

    def since(self, start: int) -> Segment:
        return self._booster.since(start)

    def first(self, rounds: int) -> Forest:
        return self._booster.first(rounds)

    def cut(self, rounds: int) -> xgboost.Booster:
        """A copy of the booster with its first `rounds` rounds, and with the parameters of training."""
        return self._booster.cut(rounds)

    def _start_at_offsets(self) -> Intercept:
        """Gives the matrices the intercept plus their offsets, as an initial model's margins would have."""
        shard, params, stored = self._setup.shard, self._setup.booster_params, self._booster.base_score
        intercept = Intercept.given(stored, params) if stored else Intercept.estimate(shard, params)
        for dataset, matrix in self.matrices.items():
            if margins := [with_offset(intercept.margin, batch) for batch in shard.batches(dataset)]:
                matrix.set_base_margin(np.concatenate(margins))
        return intercept

    def _correct_margins(self) -> None:
        """Sets base margins so that trees grown on other bins give each row the margin of its raw values.

        Such trees split inside today's bins and send some rows the wrong way, and later trees would fit that.
        """
        setup = self._setup
        trees = xgboost.Booster(setup.device_params, model_file=self._booster.restored)
        for dataset, matrix in self.matrices.items():
            if raw := setup.margins(trees, dataset, setup.initial_margins(dataset)):
                margins = np.concatenate(raw)
                matrix.set_base_margin(np.zeros_like(margins))
                matrix.set_base_margin(margins - trees.predict(matrix, output_margin=True))


class ReplayedBooster:
    """One generation's booster, loaded with the journal's trees, and the metrics of its finished rounds.

    An interrupted round may have left a tree beyond those rounds.
    """

    _booster: xgboost.Booster

    def __init__(self, segments: list[Segment], *, appends: bool, ranks: int = 1) -> None:
        """`appends` says that a new round leaves earlier trees as they are, which dropout does not."""
        self.history: History = [metrics for segment in segments for metrics in segment.history]
        forest, same_release = forest_of(segments) if segments else (None, True)
        self.restored = forest.buffer() if forest else None
        """The journal's rounds as one model in UBJSON, until the booster has loaded them."""
        self.base_score = forest.head["learner"]["learner_model_param"]["base_score"] if forest else None
        self._reweighs = not appends
        self._layout: Layout | None = forest.layout if forest and self._reweighs else None
        """Under dropout, that of the finished rounds. An interrupted round may have changed their weights."""
        # Trees that another release of XGBoost wrote do not share a journal with this one's.
        self._appends = appends and same_release
        self.rebinned = not same_release or any(segment.ranks != ranks for segment in segments)
        """Whether some trees were grown on other bins than this release makes on this many ranks."""
        self._ranks = 0 if self.rebinned else ranks

    def start(
        self,
        params: Mapping[str, Any],
        matrices: Matrices,
        scorer: RoundScorer,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """Loads the finished rounds into a booster, which replays them on `matrices` until `check` raises."""
        self._train, self._scorer = matrices["train"], scorer
        if self.history and params.get("tree_method") == "approx":
            # With a constant Hessian, the matrix keeps the bins of the first sample that is drawn from it.
            xgboost.Booster(dict(params), [self._train]).update(self._train, 0)
        samples = any(float(params.get(name, 1)) < 1 for name in SAMPLING)
        self._reseeds = samples and XGBOOST_VERSION < RESEEDS_SINCE
        heap.trim()
        self._booster = xgboost.Booster(dict(scorer.params), list(matrices.values()), self.restored)
        self.restored = None
        if params["device"] != "cpu":
            # A GPU would add up all the trees and then add their sum, which rounds differently from training.
            for rounds in range(1, len(self.history) + 1):
                check()
                for matrix in matrices.values():
                    self._booster.predict(matrix, output_margin=True, iteration_range=(0, rounds))

    @property
    def device(self) -> str:
        return device_of(self._booster)

    def boost(self, confirm: Callable[[], None] = lambda: None) -> dict[str, float]:
        """Grows and scores one round, which is finished once `confirm` has returned."""
        if self._reseeds:  # This makes new updaters, whose samplers start from the round's seed.
            self._booster.load_config(self._booster.save_config())
        self._booster.update(self._train, len(self.history))
        metrics = rounded(self._scorer.score(self._booster))
        confirm()
        if self._reweighs:
            self._layout = Forest.of(self._booster).layout
        self.history.append(metrics)
        return metrics

    def since(self, start: int) -> Segment:
        start, end = start if self._appends else 0, len(self.history)
        if self.restored:
            forest = Forest.parse(self.restored).rounds(start, end)
        else:
            forest = Forest.of(self._booster, start, end)
        return segment_of(
            replace(forest, layout=self._layout or forest.layout), start, self.history[start:], self._ranks
        )

    def first(self, rounds: int) -> Forest:
        return Forest.of(self._booster, 0, rounds)

    def cut(self, rounds: int) -> xgboost.Booster:
        return self._booster[:rounds]
