"""Draws each round's rows and its seed from the job's seed, the round and the rows' global numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xgbjob_worker.data.hashing import splitmix64

COLUMN_SAMPLING = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
CHUNK_ROWS = 1 << 16
"""So few rows stay in the processor's cache from one step of the hash to the next."""
CHILD_WEIGHT_SHARE = 0.99997
"""The softmax leaves rows that weigh nothing a Hessian of 1e-16, so a sum's last bit follows the layout. That
must not decide whether a child is heavy enough, and in round 1 many weigh exactly `min_child_weight`."""


class Draws:
    """What is random in a round. XGBoost's own `subsample` would go by a row's place in its rank."""

    def __init__(self, params: Mapping[str, Any], numbers: NDArray[np.int64]) -> None:
        self._seed = int(params.get("seed", 0))
        self._samples_columns = any(float(params.get(name, 1)) < 1 for name in COLUMN_SAMPLING)
        self._share = float(params.get("subsample", 1))
        self._keys = splitmix64(numbers, self._seed % 2**64).astype(np.uint32) if self._share < 1 else None
        self.params: dict[str, float] = {"subsample": 1}
        """What a booster that trains on these draws needs in place of the job's parameters."""
        if self._share < 1:
            self.params["min_child_weight"] = float(params.get("min_child_weight", 1)) * CHILD_WEIGHT_SHARE

    def seed(self, round_: int) -> int | None:
        """The seed by which XGBoost is to sample this round's columns, if it samples any."""
        return int(self._salts(round_)[0] >> 1) if self._samples_columns else None

    def rows(self, round_: int) -> NDArray[np.bool_] | None:
        """Which rows this round learns from, unless it learns from all."""
        if self._keys is None:
            return None
        drawn, salt = np.empty(len(self._keys), bool), self._salts(round_)[1]
        for start in range(0, len(drawn), CHUNK_ROWS):
            mixed = self._keys[start : start + CHUNK_ROWS] ^ salt
            mixed *= np.uint32(0x85EBCA6B)
            mixed ^= mixed >> np.uint32(15)
            mixed *= np.uint32(0xC2B2AE35)
            np.less(mixed, np.uint32(self._share * 2**32), out=drawn[start : start + CHUNK_ROWS])
        return drawn

    def _salts(self, round_: int) -> NDArray[np.uint32]:
        return splitmix64(np.array([2 * round_, 2 * round_ + 1]), (self._seed + 1) % 2**64).astype(np.uint32)
