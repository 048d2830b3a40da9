"""Cuts each class by itself for `split.stratify`, exactly, however large the table.

Keys are hashes, so they fill buckets evenly. The ranks count each class's keys by bucket, and then tell each
other only the keys in those buckets through which a cut goes.
"""

from collections.abc import Iterator, Sequence
from math import ceil, floor
from typing import Any

import numpy as np

from xgbjob_api.reasons import Reason
from xgbjob_api.spec.data import Split
from xgbjob_worker.data import limits
from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.partition.row_order import RowOrder
from xgbjob_worker.data.values.cells import Array
from xgbjob_worker.errors import JobError


def cuts_by_class(order: RowOrder, names: Sequence[Any] | None) -> Array:
    """For each class, the highest key before each cut: those between the folds, validation and test."""
    counts = _count_classes(order)
    places = _places(order.split, counts, names)
    cuts = np.zeros(places.shape, np.uint64)
    # With so many buckets, the two exchanges are about as large as each other. No cut depends on it.
    buckets = np.sqrt(counts * places.shape[1] / order.world).astype(np.int64) + 1
    firsts = np.cumsum(buckets) - buckets

    def bucketed() -> Iterator[tuple[Array, Array]]:
        for block, (keys, _) in order:
            assert block.label is not None
            classes = block.label.astype(np.intp)
            yield firsts[classes] + ((keys >> np.uint64(32)).astype(np.int64) * buckets[classes] >> 32), keys

    sizes = np.zeros(buckets.sum(), np.int64)
    for bucket, _ in bucketed():
        sizes += np.bincount(bucket, minlength=len(sizes))
    sizes = order.total("strata/buckets", sizes)
    # Rows are numbered by class and then by key. These are the last ones before each cut.
    lasts = (places + (np.cumsum(counts) - counts)[:, None] - 1)[places > 0]
    holding = np.searchsorted(np.cumsum(sizes), lasts, "right")
    wanted = np.zeros(len(sizes), bool)
    wanted[holding] = True
    mine = [
        pair
        for bucket, keys in bucketed()
        for pair in zip(bucket[wanted[bucket]].tolist(), keys[wanted[bucket]].tolist(), strict=True)
    ]
    told = sorted(pair for answer in order.gather("strata/keys", mine) for pair in answer)
    untold = np.cumsum(np.where(wanted, 0, sizes))
    cuts[places > 0] = np.array([told[index][1] for index in lasts - untold[holding]], np.uint64)
    return cuts


def _count_classes(order: RowOrder) -> Array:
    """The whole job's rows of each class."""
    counts = np.zeros(limits.CLASSES, np.int64)
    for block in order.blocks():
        assert block.label is not None
        if (block.label % 1).any():
            raise invalid(
                "data.split.stratify needs classes, and the label holds probabilities: "
                "remove it, or set data.positive"
            )
        found = np.bincount(block.label.astype(np.intp))
        counts = np.pad(counts, (0, max(0, len(found) - len(counts))))
        counts[: len(found)] += found
    answers = order.gather("strata/classes", np.trim_zeros(counts, "b").tolist())
    most = max(map(len, answers))
    return np.array([answer + [0] * (most - len(answer)) for answer in answers]).sum(axis=0)


def _places(split: Split, counts: Array, names: Sequence[Any] | None) -> Array:
    """How many of each class's rows lie before each cut.

    What rounding takes from one class goes to the next larger, so the totals are even too. Every class keeps
    a training row.
    """
    folds = split.folds or 1
    places = np.zeros((len(counts), folds + 1), np.int64)
    seen = validated = tested = trained = 0
    for code in np.argsort(counts, kind="stable")[np.count_nonzero(counts == 0) :].tolist():
        seen += (count := int(counts[code]))
        test = min(count - 1, _rounded(split.test, count, seen, tested))
        validation = min(count - 1 - test, _rounded(split.validation, count, seen, validated))
        train = count - validation - test
        if train < folds:
            raise JobError(
                Reason.NO_ROWS,
                f"data.split.stratify: the class {shown(names[code] if names else code)} has {train} of the "
                f"training rows, too few for {folds} folds: use fewer folds, or remove stratify",
            )
        sizes = train // folds + ((np.arange(folds) - trained) % folds < train % folds)
        places[code] = np.cumsum([*sizes, validation])
        validated, tested, trained = validated + validation, tested + test, trained + train
    return places


def _rounded(share: float, count: int, seen: int, given: int) -> int:
    """A share of `count` rows, rounded up or down so that with those `given` it is nearest that of `seen`."""
    exact = round(share * count, 6)
    return min(ceil(exact), max(floor(exact), round(share * seen) - given))
