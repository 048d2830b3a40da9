"""The rounds of one generation, and the model as far as it has come."""

import logging
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import xgboost

from xgbjob_api.spec import Checkpoint
from xgbjob_worker.boosting.model.model_json import concatenate
from xgbjob_worker.boosting.params.train_params import needs_fresh_samplers
from xgbjob_worker.boosting.scoring.scorer import RoundScorer
from xgbjob_worker.checkpoint.journal import History, Segment, diverged
from xgbjob_worker.early_stopping import EarlyStopper
from xgbjob_worker.protocol import Activity
from xgbjob_worker.rank.collective import on_any_rank, same_on_all_ranks
from xgbjob_worker.rank.process_group import ProcessGroup

log = logging.getLogger(__name__)

LOG_SECONDS = 1


class ReplayedBooster:
    """A booster with its finished rounds. An interrupted round may have left a tree beyond them."""

    booster: xgboost.Booster

    def __init__(self, segments: list[Segment], *, appends: bool, ranks: int = 1) -> None:
        self.history: History = [metrics for segment in segments for metrics in segment.history]
        text = concatenate([segment.model for segment in segments]) if segments else None
        self._whole = text.encode() if text else None
        """The finished rounds as one model, for as long as the booster cannot be cut to give them."""
        # Trees that another release of XGBoost wrote are not spliced with this one's.
        same_release = not text or ".".join(map(str, text.head["version"])) in xgboost.__version__
        self._appends = appends and same_release
        self.rebinned = not same_release or any(segment.ranks != ranks for segment in segments)
        """Whether some trees were grown on other bins than this release makes on this many ranks."""
        self._ranks = 0 if self.rebinned else ranks

    def start(
        self,
        params: Mapping[str, Any],
        matrices: Mapping[str, xgboost.DMatrix],
        scorer: RoundScorer | None = None,
    ) -> None:
        if self.history and params.get("tree_method") == "approx":
            # With a constant Hessian, the matrix keeps the bins of the first sample that is drawn from it.
            xgboost.Booster(dict(params), [matrices["train"]]).update(matrices["train"], 0)
        self._reseeds = needs_fresh_samplers(params)
        self._scorer = scorer or RoundScorer(params, matrices)
        self.booster = xgboost.Booster(dict(self._scorer.params), list(matrices.values()), self._whole)
        if params["device"] != "cpu":
            # A GPU would add up all the trees and then add their sum, which rounds differently from training.
            for rounds in range(1, len(self.history) + 1):
                for matrix in matrices.values():
                    self.booster.predict(matrix, output_margin=True, iteration_range=(0, rounds))

    def boost(
        self, matrices: Mapping[str, xgboost.DMatrix], confirm: Callable[[], None] = lambda: None
    ) -> dict[str, float]:
        """The round is finished once `confirm`, a further collective call, has returned.

        XGBoost's last call before a peer's loss shows can return a sum that lacks that peer's part.
        """
        index = len(self.history)
        if self._reseeds:  # This makes new updaters, whose samplers start from the round's seed.
            self.booster.load_config(self.booster.save_config())
        self.booster.update(matrices["train"], index)
        metrics = self._scorer.score(self.booster)
        confirm()
        self._whole = None if self._appends else self.booster.save_raw("json")
        self.history.append(metrics)
        return metrics

    def since(self, start: int) -> Segment:
        if self._whole:
            return Segment(0, list(self.history), bytes(self._whole), self._ranks)
        model = self.booster[start : len(self.history)].save_raw("json")
        return Segment(start, self.history[start:], bytes(model), self._ranks)

    def first(self, rounds: int) -> bytearray:
        return self.booster[:rounds].save_raw("json")


def boost(
    booster_state: ReplayedBooster,
    matrices: Mapping[str, xgboost.DMatrix],
    group: ProcessGroup,
    stopper: EarlyStopper,
    rounds: int,
    policy: Checkpoint,
) -> None:
    """Goes on until `rounds` are done or `stopper` says so. It has seen the rounds so far."""
    saved, progress = len(booster_state.history), group.progress
    saved_at = logged_at = time.monotonic()
    ends: deque[float] = deque(maxlen=21)
    overdue = False

    def compare_clocks() -> None:
        """Clocks differ, so the ranks agree on when a checkpoint is due."""
        nonlocal overdue
        overdue = on_any_rank(time.monotonic() - saved_at >= policy.every_seconds)

    while stopper.seen < rounds and not stopper.stopped:
        group.check()
        metrics = booster_state.boost(matrices, compare_clocks)
        stopper.record(metrics)
        done, now = stopper.seen, time.monotonic()
        ends.append(now)
        progress.round, progress.metrics, progress.activity = done, metrics, Activity.BOOSTING
        if len(ends) > 1:
            progress.round_seconds = (now - ends[0]) / (len(ends) - 1)
        last = done == rounds or stopper.stopped
        counted = policy.every_rounds is not None and done % policy.every_rounds == 0
        if last or counted or overdue:
            checkpoint(booster_state.since(saved), group)
            saved, saved_at = done, now
        if group.logs_rounds and (last or len(ends) == 1 or now - logged_at >= LOG_SECONDS):
            log.info("Round %d of %d: %s", done, rounds, " ".join(f"{k}={v:.6g}" for k, v in metrics.items()))
            logged_at = now


def checkpoint(segment: Segment, group: ProcessGroup) -> None:
    if not same_on_all_ranks(segment.digest):
        raise diverged(segment.end)
    if group.rank == 0:
        group.checkpoint(segment)
