"""Computes margins from rows' raw values, with no matrix and no peer.

For trees that were grown on the job's bins they are, bit for bit, those that training has cached. They are
also right for any other trees, and for held-out rows that lie beyond the bins.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xgboost
from numpy.typing import NDArray

from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.offset import base_margins, with_offset
from xgbjob_worker.boosting.training.any_layout.intercept import Intercept
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.data import Batch, Shard
from xgbjob_worker.rank.collective import alone
from xgbjob_worker.rank.margins import Margins

HELD_VALUES = 1 << 22
"""Up to so many of a rank's validation values stay in memory through a job's trials."""
CHECKED_ROWS = 256
"""About how many rows of each data set a rank checks the margins of."""


@dataclass(frozen=True)
class RawRows:
    """Some training and validation rows, which can be read again and again."""

    setup: TrainingSetup
    counts: Mapping[str, int]
    """By data set."""
    batches: Callable[[str], Iterable[Batch]]

    @classmethod
    def of(cls, setup: TrainingSetup) -> Self:
        """All of this rank's."""
        shard = setup.shard
        counts = {name: shard.own_rows.get(name, 0) for name in shard.rows if name != "test"}
        held = setup.matrices.get(_HeldBatches, str(setup.fold))
        if setup.spec.has_trials and not held and _is_small(shard, "validation"):
            held["validation"] = list(shard.batches("validation"))
        return cls(setup, counts, lambda name: held.get(name) or shard.batches(name))

    def at_start(self, intercept: Intercept) -> Margins:
        """The margins before round 1: any offset, plus the initial model's or else our intercept."""
        values = {name: np.tile(intercept.margin, (count, 1)) for name, count in self.counts.items()}
        initial = self.setup.initial.booster if self.setup.initial else None
        if initial is not None or self.setup.shard.schema.offset:
            for name, own in values.items():
                for rows, batch in self._placed(name):
                    own[rows] = (
                        with_offset(intercept.margin, batch)
                        if initial is None
                        else _predict(initial, batch.features, base_margin=base_margins(initial, batch))
                    )
        return Margins(0, values)

    def replay(self, margins: Margins, trees: Forest, check: Callable[[], None]) -> Margins:
        """The margins after some more rounds."""
        values = {name: own.copy() for name, own in margins.values.items()}
        for part in trees.parts():
            booster = alone(part.load, self.setup.device_params)
            for name, own in values.items():
                for rows, features in self._features(name):
                    check()
                    own[rows] = _predict(booster, features, base_margin=own[rows])
        return Margins(margins.round + trees.layout.rounds, values)

    def after_last_round(
        self, dataset: str, before: NDArray[np.float32], booster: xgboost.Booster
    ) -> NDArray[np.float32]:
        """One data set's margins after the round that a booster has just grown."""
        after, rounds = np.empty_like(before), booster.num_boosted_rounds()
        for rows, features in self._features(dataset):
            after[rows] = _predict(
                booster, features, base_margin=before[rows], iteration_range=(rounds - 1, rounds)
            )
        return after

    def _features(self, dataset: str) -> Iterator[tuple[slice, Any]]:
        return ((rows, batch.features) for rows, batch in self._placed(dataset))

    def _placed(self, dataset: str) -> Iterator[tuple[slice, Batch]]:
        start = 0
        for batch in self.batches(dataset):
            yield slice(start, start := start + len(batch)), batch


class _HeldBatches(dict[str, list[Batch]]):
    """By data set, the batches that stay in memory."""


def _is_small(shard: Shard, dataset: str) -> bool:
    return shard.own_rows.get(dataset, 0) * shard.schema.num_features <= HELD_VALUES


class MarginCheck:
    """Follows a few rows, from all along a rank's, through every tree of the model."""

    def __init__(self, rows: RawRows) -> None:
        self._steps = {name: max(1, count // CHECKED_ROWS) for name, count in rows.counts.items()}
        few = {name: _every(step, rows.batches(name)) for name, step in self._steps.items()}
        counts = {name: sum(map(len, batches)) for name, batches in few.items()}
        self._rows = replace(rows, counts=counts, batches=few.__getitem__)
        self._expected: Margins | None = None

    def forget_after(self, rounds: int) -> None:
        """Starts over if it has followed more rounds than these, since later trees may have changed."""
        if self._expected and self._expected.round > rounds:
            self._expected = None

    def follow(self, rounds: int, intercept: Intercept, trees: Callable[[int, int], Forest]) -> Margins:
        """The few rows' margins after so many rounds, given a way to get the trees between any two."""
        self._expected = self._expected or self._rows.at_start(intercept)
        if self._expected.round < rounds:
            self._expected = self._rows.replay(
                self._expected, trees(self._expected.round, rounds), lambda: None
            )
        return self._expected

    def passes(self, margins: Margins, intercept: Intercept, trees: Callable[[int, int], Forest]) -> bool:
        """Whether the few rows have exactly the margins that the trees give them."""
        expected = self.follow(margins.round, intercept, trees).values
        return all(
            np.array_equal(margins.values[name][::step], expected[name], equal_nan=True)
            for name, step in self._steps.items()
        )


def _every(step: int, batches: Iterable[Batch]) -> list[Batch]:
    """Every so many of the rows, as one batch or none."""
    taken, start = [], 0
    for batch in batches:
        taken.append(batch[np.arange(-start % step, len(batch), step)])
        start += len(batch)
    return [Batch.joined(taken)] if taken else []


def _predict(booster: xgboost.Booster, features: Any, **options: Any) -> NDArray[np.float32]:
    margins = booster.inplace_predict(features, predict_type="margin", validate_features=False, **options)
    return np.reshape(margins, (features.shape[0], -1))
