"""Sums up what a split has done with the rows of all ranks, and refuses one that cannot be trained on."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.reasons import Reason
from xgbjob_worker.data.hashing import splitmix64
from xgbjob_worker.data.partition.row_order import TOP, Cut, Keys, RowOrder, time_of, values_of
from xgbjob_worker.data.partition.splits import Division
from xgbjob_worker.data.types import SplitKeys, spelled_times
from xgbjob_worker.data.values import Array, ValueKind
from xgbjob_worker.errors import JobError


class Fold(Record):
    """The whole job's rows that one fold learns from, and those that it holds out."""

    train: int
    validation: int


class Period(Record):
    """The times of the earliest and the latest of some rows: ISO text in UTC, or numbers."""

    first: int | float | str
    last: int | float | str


class Periods(Record):
    """When the rows of a split by time lie."""

    datasets: dict[str, Period]
    """Those that the split makes, and `train`."""
    folds: list[dict[str, Period]]
    """Each fold's `train` and `validation`."""


class SplitOutcome(Record):
    """What all ranks know of a split, beyond the rows of each data set."""

    folds: list[Fold] = Field(default_factory=list)
    folds_digest: int | None = None
    periods: Periods | None = None
    gap_rows: int = 0
    changed_shards: bool = False
    """Whether the shards were cut again, so that each rank has a row for each fold to learn from."""


class _Part(NamedTuple):
    """The rows that one block or rank has of a data set, or of one side of a fold."""

    name: str
    rows: int
    ends: list[Cut]
    """The first and the last time, for a split by time."""


class SplitTally:
    """Takes note of each block's `Division`, from any thread."""

    def __init__(self, order: RowOrder) -> None:
        self._order = order
        self._split = order.split
        self._parts: list[_Part] = []
        self._hash_sums: list[int] = []

    def add(self, block: SplitKeys, division: Division) -> None:
        times = None if self._split.time is None else values_of(block)
        for name, rows in self._named(division):
            self._parts.append(_Part(name, len(rows), _ends(times.at(rows)) if times and len(rows) else []))
        if division.fold is not None and division.learners is not None:
            roles = division.learners.astype(np.int64) << 8 | division.fold.view(np.uint8)
            positions = splitmix64(block.position[division.rows["train"]])
            self._hash_sums.append(int(splitmix64(positions + splitmix64(roles, 1)).sum()))

    def outcome(self, kind: ValueKind | None) -> SplitOutcome:
        """Exchanges the tallies. `kind` is that of the time column, if this rank has read any of it."""
        split = self._split
        if not split.folds and split.time is None:
            return SplitOutcome()
        answers = self._order.gather("outcome", [_merged(self._parts), sum(self._hash_sums), kind])
        parts = _merged([_Part(*part) for told, _, _ in answers for part in told])
        rows = Counter({part.name: part.rows for part in parts})
        numbers = range(split.folds or 0)
        outcome = SplitOutcome(
            folds=[Fold(train=rows[f"train/{k}"], validation=rows[f"validation/{k}"]) for k in numbers],
            folds_digest=sum(hash_sum for _, hash_sum, _ in answers) & TOP if split.folds else None,
            gap_rows=self._order.rows - rows["train"] - rows["validation"] - rows["test"],
        )
        self._check(outcome, rows)
        if split.time is None:
            return outcome
        return outcome.replace(periods=self._periods(parts, next(kind for _, _, kind in answers if kind)))

    def _named(self, division: Division) -> Iterator[tuple[str, Array]]:
        yield from division.rows.items()
        if division.fold is not None and division.learners is not None:
            for k in range(self._split.folds or 0):
                yield f"train/{k}", division.rows["train"][division.learners & (1 << k) > 0]
                yield f"validation/{k}", division.rows["train"][division.fold == k]

    def _check(self, outcome: SplitOutcome, rows: Counter[str]) -> None:
        split = self._split
        empty = [name for name in ("train", "validation") if getattr(split, name, True) and not rows[name]]
        if outcome.gap_rows and empty:
            message = f"data.split.gap, {split.gap}, leaves no row for {empty[0]}: shorten it"
        elif not all(fold.validation for fold in outcome.folds):
            message = (
                f"data.split.folds: there are fewer {'queries' if self._order.queries else 'rows'} "
                f"to train on than the {split.folds} folds: use fewer folds"
            )
        elif not all(fold.train for fold in outcome.folds):
            message = (
                f"data.split.gap, {split.gap}, leaves the first fold no row to learn from: "
                "shorten it, or use fewer folds"
            )
        else:
            return
        raise JobError(Reason.NO_ROWS, message)

    def _periods(self, parts: list[_Part], kind: ValueKind) -> Periods:
        cuts = [cut for part in parts for cut in part.ends]
        spelled = dict(zip(cuts, spelled_times(list(map(time_of, cuts)), kind), strict=True))
        periods = {
            name: Period(first=spelled[ends[0]], last=spelled[ends[1]]) for name, _, ends in parts if ends
        }
        return Periods(
            datasets={name: periods[name] for name in ("train", "validation", "test") if name in periods},
            folds=[
                {name: periods[f"{name}/{k}"] for name in ("train", "validation")}
                for k in range(self._split.folds or 0)
            ],
        )


def _ends(times: Keys) -> list[Cut]:
    first, last = times.ranked.min(), times.ranked.max()
    return [
        (int(first), int(times.rest[times.ranked == first].min())),
        (int(last), int(times.rest[times.ranked == last].max())),
    ]


def _merged(parts: list[_Part]) -> list[_Part]:
    """One part for each name, in an order that does not depend on theirs."""
    merged = []
    for name in sorted({part.name for part in parts}):
        own = [part for part in parts if part.name == name]
        ends = [(ranked, rest) for part in own for ranked, rest in part.ends]
        merged.append(_Part(name, sum(part.rows for part in own), [min(ends), max(ends)] if ends else []))
    return merged
