"""Cuts rows into batches of one size, and writes them to the spool."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.errors import invalid
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.spool.folds import FoldRows
from xgbjob_worker.data.spool.store import Spool
from xgbjob_worker.data.threads import ordered_map
from xgbjob_worker.data.values import Array

BATCH_ROWS = 65_536
BATCH_CELLS = 1 << 22
SPARSE_BATCH_ROWS = 16_384


@dataclass
class SpooledDataset:
    """The files of one data set's batches, and totals over their rows."""

    paths: list[Path] = field(default_factory=list)
    rows: int = 0
    values: int = 0
    """Of all features, without those that are missing."""
    queries: int = 0
    label_sum: float = 0
    label_squares: float = 0
    by_fold: dict[str, "SpooledDataset"] = field(default_factory=dict)
    """The same for each `FoldRows` that has rows here, by its name. The files hold other rows too."""

    def fewest(self, folds: int) -> int:
        """The fewest rows that one of so many folds learns from. With no folds, all rows."""
        learnt = (self.by_fold.get(FoldRows(fold, learnt=True).name) for fold in range(folds))
        return min((part.rows if part else 0 for part in learnt), default=self.rows)

    def extend(self, other: "SpooledDataset") -> None:
        self.paths += other.paths
        self.rows += other.rows
        self.values += other.values
        self.queries += other.queries
        self.label_sum += other.label_sum
        self.label_squares += other.label_squares
        for name, part in other.by_fold.items():
            self.by_fold.setdefault(name, SpooledDataset()).extend(part)


def write_batches(
    rows: Iterable[tuple[str, Batch]], datasets: list[str], size: int, spool: Spool, threads: int
) -> dict[str, SpooledDataset]:
    """Spools each data set's rows as batches of `size`, however the files were cut."""
    spooled_datasets = {dataset: SpooledDataset() for dataset in datasets}
    for dataset, spooled in ordered_map(
        lambda cut: (cut[0], _store(cut[1], spool)), _cuts(rows, size), threads
    ):
        spooled_datasets[dataset].extend(spooled)
    return spooled_datasets


def batch_size(schema: Schema, *, sparse: bool) -> int:
    """The rows in a batch, which are fewer for a wide table."""
    return SPARSE_BATCH_ROWS if sparse else max(1, min(BATCH_ROWS, BATCH_CELLS // len(schema.features)))


def _cuts(rows: Iterable[tuple[str, Batch]], size: int) -> Iterator[tuple[str, list[Batch]]]:
    """The slices that make up each batch. One runs on past `size` to the end of its last query."""
    waiting: dict[str, list[Batch]] = {}
    rooms: dict[str, int] = {}
    for dataset, batch in rows:
        while len(batch):
            slices, room = waiting.setdefault(dataset, []), rooms.get(dataset, size)
            end = max(room, 0)
            if batch.qid is not None and end < len(batch):
                before = batch.qid[:end] if end else slices[-1].qid
                assert before is not None
                end = int(np.searchsorted(batch.qid, before[-1], "right"))
            if end >= len(batch):
                slices.append(batch)
                rooms[dataset] = room - len(batch)
                break
            yield dataset, [*waiting.pop(dataset), *([batch[:end]] if end else [])]
            batch, rooms[dataset] = batch[end:], size
    yield from waiting.items()


def _store(slices: list[Batch], spool: Spool) -> SpooledDataset:
    """Joins slices into one batch, and spools it."""
    batch = Batch.joined(slices)
    starts = np.zeros(len(batch), bool) if batch.qid is None else np.diff(batch.qid, prepend=-1) != 0
    if batch.qid is not None and batch.weight is not None and np.diff(batch.weight)[~starts[1:]].any():
        raise invalid("data.weight differs within a query, but XGBoost weighs whole queries: make it equal")
    label = np.zeros(len(batch)) if batch.label is None else batch.label.astype(np.float64)
    cells = batch.features
    dense = isinstance(cells, np.ndarray)
    path = spool.put(batch, lasting=True)

    def totals(rows: Array | slice, values: int) -> SpooledDataset:
        own, queries = label[rows], int(starts[rows].sum())
        return SpooledDataset(
            [path], len(own), values, queries, float(own.sum()), float(np.square(own).sum())
        )

    spooled = totals(slice(None), cells.size - (int(np.count_nonzero(np.isnan(cells))) if dense else 0))
    if parts := FoldRows.in_batch(batch):
        values = np.count_nonzero(~np.isnan(cells), axis=1) if dense else np.diff(cells.indptr)
        for part in parts:
            if len(rows := np.flatnonzero(part.among(batch))):
                spooled.by_fold[part.name] = totals(rows, int(values[rows].sum()))
    return spooled
