"""The integer hash behind splits, samples, row assignment and the digest."""

import numpy as np

from xgbjob_worker.data.values import Array


def splitmix64(keys: Array, seed: int = 0) -> Array:
    """Hashes each integer with SplitMix64. Stored checkpoints depend on its values."""
    mixed = (keys.astype(np.uint64) ^ np.uint64(seed * 0xD1342543DE82EF95 % 2**64)) + np.uint64(1)
    for factor, shift in ((0x9E3779B97F4A7C15, 30), (0xBF58476D1CE4E5B9, 27), (0x94D049BB133111EB, 31)):
        mixed *= np.uint64(factor)
        mixed ^= mixed >> np.uint64(shift)
    return mixed
