"""Rows that a model has not learnt from, with that model's margins."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xgbjob_api.spec import ThresholdGoal
from xgbjob_worker.boosting.meta_info import MetaInfo
from xgbjob_worker.boosting.scoring.scorer import MarginScorer, ModelScorer
from xgbjob_worker.boosting.scoring.threshold import OperatingPoint, choose_threshold
from xgbjob_worker.data import Batch


@dataclass(frozen=True)
class HeldOut:
    """One rank's rows of `validation` or `test`, of which it may have none.

    With folds, the validation rows are training rows, each with the margin of the fold that held it out.
    """

    dataset: str
    batches: Callable[[], Iterable[Batch]]
    """Reads them from the scratch disk again."""
    margins: Sequence[NDArray[np.float32]]
    """For each batch, a row for each of its rows and a column for each output. They include any offset."""

    def __iter__(self) -> Iterator[tuple[Batch, NDArray[np.float32]]]:
        return zip(self.batches(), self.margins, strict=True)

    def without_features(self) -> "HeldOut":
        """The same rows with only what metrics read, in memory, so that they can be gone through often."""
        batches = [
            replace(batch, features=np.empty((len(batch), 0)), kept={})[np.arange(len(batch))]
            for batch in self.batches()
        ]
        return replace(self, batches=lambda: batches)

    def only(self, masks: Iterable[Any]) -> "HeldOut":
        """The rows that a mask for each batch marks, in memory."""
        picked = zip(self, map(np.flatnonzero, masks), strict=True)
        parts = [(batch[rows], margins[rows]) for (batch, margins), rows in picked if len(rows)]
        return HeldOut(self.dataset, lambda: [batch for batch, _ in parts], [each for _, each in parts])

    def in_fold(self, fold: int) -> "HeldOut":
        """The rows that one fold has held out, in memory."""
        return self.only(batch.fold == fold for batch in self.batches())

    def score(self, scorer: ModelScorer, metrics: Sequence[str]) -> dict[str, float]:
        """Computes any metrics over all ranks' rows, keyed as in `status.metrics`. Collective."""

        def numbers(_: str) -> NDArray[np.int64]:
            parts: list[Any] = [batch.number for batch in self.batches()]
            return np.concatenate([np.empty(0, np.int64), *parts])

        fields, margins = MetaInfo.of(self.batches()).fields(), [each.ravel() for each in self.margins]
        return MarginScorer(scorer, self.dataset, fields, numbers).score(margins, metrics)

    def choose_threshold(self, scorer: ModelScorer, goal: ThresholdGoal) -> OperatingPoint:
        """The threshold that best meets `goal` on all ranks' rows. Collective."""
        link, parts = scorer.link(scorer.objective), [np.empty((3, 0), np.float32)]
        for batch, margins in self:
            weight = np.ones(len(batch)) if batch.weight is None else batch.weight
            parts.append(np.array([link(margins)[:, 0], batch.label, weight], np.float32))
        return choose_threshold(goal, *np.concatenate(parts, axis=1))
