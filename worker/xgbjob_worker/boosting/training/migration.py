"""Takes over the checkpoints of release 0.1.0, which knew its input only by the files' sizes and times.

It may have read the same files as other rows, and it averaged some metrics over the ranks. So its trees are
scored on today's rows: they count only if they give the training metrics that they gave then.
"""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np
import xgboost

from xgbjob_worker.boosting.meta_info import MetaInfo
from xgbjob_worker.boosting.params.objectives import why_single_rank
from xgbjob_worker.boosting.scoring.scorer import MarginScorer, ModelScorer
from xgbjob_worker.boosting.training.segments import forest_of
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.checkpoint.journal import History, Segment
from xgbjob_worker.metrics import SINGLE_PROCESS_ONLY, metric_family, ranks_all_rows


class StaleCheckpointsError(Exception):
    """Says why the checkpoints cannot be taken over."""


class CheckpointMigration:
    """Checks old trees against this job's rows, and renews their metrics. Its calls are collective."""

    def __init__(self, setup: TrainingSetup) -> None:
        self._setup = setup

    def migrate(self, segments: list[Segment]) -> list[Segment]:
        """Returns the same rounds with this release's metrics, or raises StaleCheckpointsError."""
        setup = self._setup
        cause = why_single_rank(setup.chosen.objective)
        if cause and any(segment.ranks != 1 for segment in segments):
            raise StaleCheckpointsError(f"an earlier release grew their trees on several ranks, but {cause}")
        history = [metrics for segment in segments for metrics in segment.history]
        trees = xgboost.Booster(setup.device_params, model_file=forest_of(segments)[0].buffer())
        scorer = ModelScorer(trees, setup.context.device, setup.booster_params, private=setup.private)
        for dataset in [name for name in ("train", "validation") if name in setup.shard.rows]:
            fields = MetaInfo.of(setup.shard.batches(dataset)).fields()
            rows = MarginScorer(scorer, dataset, fields)
            margins = setup.margins(trees, dataset, setup.initial_margins(dataset))
            now = rows.score(margins, setup.chosen.metrics)
            stale = [key.partition("-")[2] for key in now if not _same(now[key], history[-1][key])]
            if dataset == "train" and not setup.private:  # A party's fingerprint has always covered its rows.
                self._require_same_rows(trees, scorer, stale, segments[-1])
            if stale:
                history = self._rescore(trees, dataset, rows, stale, history)
        return [Segment.of(s.start, history[s.start : s.end], s.model(), s.ranks) for s in segments]

    def _require_same_rows(
        self, trees: xgboost.Booster, scorer: ModelScorer, stale: list[str], last: Segment
    ) -> None:
        """Requires that some metric is what it was, and that any that is not was averaged over the ranks."""
        metrics = self._setup.chosen.metrics
        averaged = [m for m in stale if last.ranks != 1 and ranks_all_rows(m, grouped=False)]
        if stale != averaged:
            raise StaleCheckpointsError(
                "an earlier release wrote them, and their trees were grown on other rows"
            )
        known = [m for m in metrics if m not in stale and math.isfinite(last.history[-1][f"train-{m}"])]
        comparable = [metric for metric in averaged if metric_family(metric) not in SINGLE_PROCESS_ONLY]
        if not known and comparable and last.ranks == xgboost.collective.get_world_size():
            again = self._averages(trees, scorer, comparable)
            known = [key for key in again if _same(again[key], last.history[-1][key])]
        if not known:
            raise StaleCheckpointsError(
                "an earlier release wrote them, and none of their metrics shows that the rows are the same"
            )

    def _averages(self, trees: xgboost.Booster, scorer: ModelScorer, metrics: list[str]) -> dict[str, float]:
        """Averages training metrics over the shards that release 0.1.0 had, which may take a second load."""

        def over(setup: TrainingSetup) -> dict[str, float]:
            fields = MetaInfo.of(setup.shard.batches("train")).fields()
            margins = setup.margins(trees, "train", setup.initial_margins("train"))
            return scorer.evaluate("train", fields | {"base_margin": np.concatenate(margins)}, metrics)

        load = self._setup.shard.as_released
        if not load or not (shard := load(_CollectivePeers())):
            return over(self._setup)
        with closing(shard):
            return over(replace(self._setup, shard=shard))

    def _rescore(
        self, trees: xgboost.Booster, dataset: str, rows: MarginScorer, metrics: list[str], history: History
    ) -> History:
        """Computes `metrics` anew for every round, adding one round's trees at a time."""
        if self._setup.chosen.drops_trees:
            raise StaleCheckpointsError(
                f"an earlier release gave them another {dataset}-{metrics[0]}, and with dropout, earlier "
                "rounds cannot be scored again"
            )
        margins, rescored = self._setup.initial_margins(dataset), []
        for index, recorded in enumerate(history):
            margins = self._setup.margins(trees[index : index + 1], dataset, margins)
            rescored.append(recorded | rows.score(margins, metrics))
        return rescored


class _CollectivePeers:
    """The ranks of this generation, which talk through its communicator."""

    def __init__(self) -> None:
        self.rank, self.world = xgboost.collective.get_rank(), xgboost.collective.get_world_size()

    def once(self, key: str, compute: Callable[[], bytes]) -> bytes:
        return bytes(xgboost.collective.broadcast(b"" if self.rank else compute(), 0))

    def gather(self, key: str, mine: bytes) -> list[bytes]:
        return [xgboost.collective.broadcast(mine, rank) for rank in range(self.world)]


def _same(now: float, then: float) -> bool:
    return math.isclose(now, then, rel_tol=1e-7) or (math.isnan(now) and math.isnan(then))
