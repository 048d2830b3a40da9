"""Bins rows with XGBoost's collective sketch, and resumes by replaying all the trees so far.

It sends no rows between ranks, so federated parties can use it too.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xgboost

from xgbjob_api.protocol.report import Step
from xgbjob_worker.boosting.model.model_json import concatenate
from xgbjob_worker.boosting.scoring.round_scorer import RoundScorer
from xgbjob_worker.boosting.training.matrices import Matrices, MatrixBuilder
from xgbjob_worker.boosting.training.resumable import ResumableBooster
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.boosting.version import XGBOOST_VERSION
from xgbjob_worker.checkpoint.journal import History, Segment
from xgbjob_worker.rank.collective import on_any_rank
from xgbjob_worker.rank.device import device_of
from xgbjob_worker.rank.process_group import ProcessGroup

SAMPLING = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")
RESEEDS_SINCE = (3, 4)
"""Earlier releases of XGBoost ignore `seed_per_iteration` when they sample."""


class SketchAndReplay(ResumableBooster):
    """Makes a new booster in each generation, and keeps the matrices for as long as all ranks have theirs."""

    _booster: "ReplayedBooster"

    def __init__(self, setup: TrainingSetup, builder: MatrixBuilder) -> None:
        self._setup, self._builder = setup, builder
        self.matrices: Matrices = {}

    def restore(self, segments: list[Segment], ranks: int) -> None:
        self._booster = ReplayedBooster(segments, appends=not self._setup.chosen.drops_trees, ranks=ranks)

    def start(self, group: ProcessGroup) -> str:
        # The bins come from a sketch of all ranks' rows, so if one rank must build, all do.
        if on_any_rank(not self.matrices):
            self._setup.context.steps.begin(Step.BUILDING)
            self.matrices = {}  # Frees the old ones first.
            self.matrices = self._builder.build(group.check)
        self._setup.context.steps.begin(Step.RESUMING if self.history else Step.BUILDING)
        if self._booster.rebinned:
            self._correct_margins()
        params = self._setup.booster_params
        scorer = RoundScorer(
            params, self.matrices, by_columns=self._builder.by_columns, private=self._setup.private
        )
        self._booster.start(params, self.matrices, scorer)
        return self._booster.device

    def boost(self, confirm: Callable[[], None]) -> dict[str, float]:
        return self._booster.boost(confirm)

    @property
    def history(self) -> History:
        return self._booster.history

    def since(self, start: int) -> Segment:
        return self._booster.since(start)

    def first(self, rounds: int) -> bytearray:
        return self._booster.first(rounds)

    def _correct_margins(self) -> None:
        """Sets base margins so that trees grown on other bins give each row the margin of its raw values.

        Such trees split inside today's bins and send some rows the wrong way, and later trees would fit that.
        """
        setup, grown = self._setup, self.since(0).model
        earlier = [setup.initial.booster.save_raw("json")] if setup.initial else []
        trees, whole = setup.load_booster(grown), setup.load_booster(concatenate([*earlier, grown]).encode())
        for dataset, matrix in self.matrices.items():
            batches = setup.shard.batches(dataset)
            if raw := [setup.context.device.margins(whole, batch.features) for batch in batches]:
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
        model = concatenate([segment.model for segment in segments]) if segments else None
        self._whole = model.encode() if model else None
        """The finished rounds as one model, for as long as the booster cannot be cut to give them."""
        # Trees that another release of XGBoost wrote are not spliced with this one's.
        same_release = not model or ".".join(map(str, model.head["version"])) in xgboost.__version__
        self._appends = appends and same_release
        self.rebinned = not same_release or any(segment.ranks != ranks for segment in segments)
        """Whether some trees were grown on other bins than this release makes on this many ranks."""
        self._ranks = 0 if self.rebinned else ranks

    def start(self, params: Mapping[str, Any], matrices: Matrices, scorer: RoundScorer) -> None:
        """Loads the finished rounds into a booster, which replays them on `matrices`."""
        self._train, self._scorer = matrices["train"], scorer
        if self.history and params.get("tree_method") == "approx":
            # With a constant Hessian, the matrix keeps the bins of the first sample that is drawn from it.
            xgboost.Booster(dict(params), [self._train]).update(self._train, 0)
        samples = any(float(params.get(name, 1)) < 1 for name in SAMPLING)
        self._reseeds = samples and XGBOOST_VERSION < RESEEDS_SINCE
        self._booster = xgboost.Booster(dict(scorer.params), list(matrices.values()), self._whole)
        if params["device"] != "cpu":
            # A GPU would add up all the trees and then add their sum, which rounds differently from training.
            for rounds in range(1, len(self.history) + 1):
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
        metrics = self._scorer.score(self._booster)
        confirm()
        self._whole = None if self._appends else self._booster.save_raw("json")
        self.history.append(metrics)
        return metrics

    def since(self, start: int) -> Segment:
        if self._whole:
            return Segment(0, list(self.history), bytes(self._whole), self._ranks)
        model = self._booster[start : len(self.history)].save_raw("json")
        return Segment(start, self.history[start:], bytes(model), self._ranks)

    def first(self, rounds: int) -> bytearray:
        return self._booster[:rounds].save_raw("json")
