"""A rank's training matrix, and the boosters that train on it from given margins."""

import contextlib
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import cache
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from xgbjob_worker.boosting.version import RESEEDS_SINCE, XGBOOST_VERSION
from xgbjob_worker.rank.collective import alone

_NONE = np.empty(0, np.float32)


class Caching(Enum):
    """The last call of a first round that must see the base margins, for the booster to cache them."""

    UPDATE = auto()
    """XGBoost 3.5 caches them as it updates, and a prediction would drop them again."""
    PREDICTION = auto()
    """XGBoost 3.2 leaves that to the next prediction when a round has several trees for an output."""


@cache
def caching() -> Caching | None:
    """Tries out how the installed XGBoost keeps margins, which it does not document. None if it does not."""
    rows = np.arange(8, dtype=np.float32)[:, None]
    for way in Caching:
        matrix = BinnedMatrix(xgboost.QuantileDMatrix(rows, rows % 3, nthread=1))
        trial = MarginBooster(matrix, {"base_score": 0, "num_parallel_tree": 2, "nthread": 1}, rows, way)
        for round_ in range(2):
            trial.update(round_)
        if np.array_equal(trial.margins().ravel(), trial.booster.inplace_predict(rows, base_margin=rows)):
            return way
    return None


class BinnedMatrix:
    """Owns a matrix, and lends it to one booster at a time. Between rounds it has its true weights."""

    def __init__(self, matrix: xgboost.DMatrix) -> None:
        self.matrix = matrix

    def booster(self, params: Mapping[str, Any], margins: NDArray[np.float32]) -> "MarginBooster":
        """Makes one more booster with no trees, whose first round starts from `margins`."""
        return MarginBooster(self, params, margins, alone(caching))

    @contextlib.contextmanager
    def lent(
        self, margins: NDArray[np.float32] | None, rows: NDArray[np.bool_] | None
    ) -> Iterator[xgboost.DMatrix]:
        """The matrix with these base margins, and with no weight on any but these `rows`."""
        weights = None if rows is None else self.matrix.get_weight()
        try:
            if margins is not None:
                self.matrix.set_base_margin(margins)
            if rows is not None and weights is not None:
                self.matrix.set_weight(weights * rows if weights.size else rows.astype(np.float32))
            yield self.matrix
        finally:
            if margins is not None:
                self.matrix.set_base_margin(_NONE)
            if weights is not None:
                self.matrix.set_weight(weights)


class MarginBooster:
    """A booster that holds only its own trees, and the margins of all trees so far.

    While a matrix has base margins, XGBoost 3.5 replays every tree in every round. So they are set for the
    first round only, which copies them into the booster's cache. There they are lost, with no error, if the
    booster meets the matrix on another thread or with an `iteration_range`. Use it on one thread.
    """

    def __init__(
        self,
        owner: BinnedMatrix,
        params: Mapping[str, Any],
        margins: NDArray[np.float32],
        way: Caching | None,
    ) -> None:
        self.booster = xgboost.Booster(dict(params), [owner.matrix])
        self._owner, self._way = owner, way
        self._uncached: NDArray[np.float32] | None = margins

    def update(self, round_: int, seed: int | None = None, rows: NDArray[np.bool_] | None = None) -> None:
        """Grows one round's trees from some `rows`, by default all. Collective."""
        if seed is not None:
            self.booster.set_param({"seed": seed})
            if XGBOOST_VERSION < RESEEDS_SINCE:
                self.renew_updaters()
        with self._owner.lent(self._uncached, rows) as matrix:
            self.booster.update(matrix, round_)
            if self._uncached is not None and self._way is Caching.PREDICTION:
                self.booster.predict(matrix, output_margin=True, validate_features=False)
        self._uncached = None

    def renew_updaters(self) -> None:
        """Frees the histograms and the rows of each node, and resets the samplers. The margins stay."""
        self.booster.load_config(self.booster.save_config())

    def margins(self) -> NDArray[np.float32]:
        """A copy of the margins: a row for each of the matrix's, and a column for each output."""
        if self._uncached is not None:
            return self._uncached
        matrix = self._owner.matrix
        margins = self.booster.predict(matrix, output_margin=True, validate_features=False)
        return margins.reshape(matrix.num_row(), -1)
