"""Picks a fold's rows out of the training batches."""

from dataclasses import dataclass, replace

import numpy as np

from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.values import Array


@dataclass(frozen=True)
class FoldRows:
    """The training rows that a fold learns from, or those that it holds out."""

    fold: int | None
    """None for the rows that any fold holds out."""
    learnt: bool = False

    @classmethod
    def in_batch(cls, batch: Batch) -> list["FoldRows"]:
        """All that may have rows in this batch."""
        if batch.fold is None or batch.learners is None:
            return []
        folds = max(int(batch.fold.max()) + 1, int(batch.learners.max()).bit_length())
        return [cls(None), *(cls(fold, learnt) for fold in range(folds) for learnt in (True, False))]

    @property
    def name(self) -> str:
        """Its key in `SpooledDataset.by_fold`."""
        return f"{'train' if self.learnt else 'validation'}/{'any' if self.fold is None else self.fold}"

    def among(self, batch: Batch) -> Array:
        """Which of a batch's rows these are."""
        assert batch.fold is not None
        assert batch.learners is not None
        if self.fold is None:
            return batch.fold >= 0
        return np.asarray(batch.learners & (1 << self.fold) > 0 if self.learnt else batch.fold == self.fold)

    def of(self, batch: Batch) -> Batch:
        """These rows of a batch. Only held-out ones carry the kept columns."""
        among = self.among(batch)
        batch = replace(batch, kept={}) if self.learnt else batch
        return batch if among.all() else batch[np.flatnonzero(among)]
