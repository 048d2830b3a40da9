"""One fold of a cross-validation, on the matrix of all training rows."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from xgbjob_worker.boosting.training.any_layout.from_margins import FromMargins
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.data import Shard


class SharedFold(FromMargins):
    """Gives the rows that it must not learn from no weight. XGBoost keeps their margins all the same."""

    def __init__(self, setup: TrainingSetup, fold: int) -> None:
        super().__init__(setup)
        self._own = setup.shard.fold(fold)
        learns, holds_out = [np.empty(0, bool)], [np.empty(0, bool)]
        for batch in setup.shard.batches("train"):
            assert batch.learners is not None
            learns.append((batch.learners >> fold & 1).astype(bool))
            holds_out.append(np.asarray(batch.fold) == fold)
        self._learns, self._holds_out = np.concatenate(learns), np.concatenate(holds_out)

    @property
    def _split(self) -> Shard:
        return self._own

    def _drawn(self, round_: int) -> NDArray[np.bool_]:
        drawn = super()._drawn(round_)
        return self._learns if drawn is None else drawn & self._learns

    def _to_score(self, held_out: Mapping[str, NDArray[np.float32]]) -> Mapping[str, NDArray[np.float32]]:
        return {"validation": self._booster.margins().compress(self._holds_out, axis=0)}
