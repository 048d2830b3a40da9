"""A rank's rows, as batches on scratch disk."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from xgbjob_api.spec.data import Column
from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.partition import Fold, Periods, SplitOutcome
from xgbjob_worker.data.read import InputFile
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.spool.batching import SpooledDataset
from xgbjob_worker.data.spool.folds import FoldRows
from xgbjob_worker.data.spool.store import Spool
from xgbjob_worker.data.threads import ordered_map
from xgbjob_worker.peers import Peers

READERS = 4


@dataclass(frozen=True)
class Shard:
    """One rank's rows, and what all ranks know of the job's."""

    schema: Schema
    files: list[InputFile]
    rows: dict[str, int]
    """The whole job's number of rows, by data set."""
    digest: dict[str, int]
    """The digest of the whole job's rows, by data set."""
    ranks: int
    """How many ranks take part. Each has a training row, and the ranks above hold nothing."""
    warnings: list[str]
    datasets: dict[str, SpooledDataset]
    spool: Spool
    threads: int
    kept: dict[Column, str] = field(default_factory=dict)
    """The name in `Batch.kept` of each column that `load` was told to keep."""
    split: SplitOutcome = field(default_factory=SplitOutcome)
    as_released: Callable[[Peers], "Shard | None"] | None = None
    """Loads the shard that release 0.1.0 gave this rank, where that may be another."""
    view: dict[str, FoldRows] = field(default_factory=dict)
    """In a view of another shard, which of that one's training rows each data set is."""

    @property
    def folds(self) -> list[Fold]:
        """The whole job's rows in each fold. Empty without `split.folds`."""
        return self.split.folds

    @property
    def folds_digest(self) -> int | None:
        """The digest of which folds learn from each row, and which holds it out."""
        return self.split.folds_digest

    @property
    def periods(self) -> Periods | None:
        """None unless the split is by time."""
        return self.split.periods

    @property
    def gap_rows(self) -> int:
        """The whole job's rows that `split.gap` leaves out of every data set."""
        return self.split.gap_rows

    @property
    def own_rows(self) -> dict[str, int]:
        """This rank's number of rows, by data set."""
        return {dataset: spooled.rows for dataset, spooled in self.datasets.items()}

    def batches(self, dataset: str) -> Iterator[Batch]:
        """Reads this rank's batches of a data set, the same ones each time."""
        paths = self.datasets[dataset].paths if dataset in self.datasets else []
        rows = self.view.get(dataset)
        read = (lambda path: rows.of(self.spool.get(path))) if rows else self.spool.get
        return ordered_map(read, paths, min(self.threads, READERS))

    def numbers(self, dataset: str) -> NDArray[np.int64]:
        """Reads the places in the input of this rank's rows of a data set."""
        numbers, start = np.empty(self.own_rows.get(dataset, 0), np.int64), 0
        for batch in self.batches(dataset):  # Joining them would leave as much again as holes in the heap.
            numbers[start : (start := start + len(batch))] = np.asarray(batch.number)
        return numbers

    def fold(self, number: int) -> "Shard":
        """A view whose `train` is what a fold learns from, and whose `validation` is what it holds out.

        Every rank has rows to learn from, but one may hold none out.
        """
        view = {"train": FoldRows(number, learnt=True), "validation": FoldRows(number)}
        return self._viewed(view, self.folds[number].model_dump())

    def out_of_fold(self) -> "Shard":
        """A view whose `validation` is all rows that some fold holds out."""
        rows = sum(fold.validation for fold in self.folds)
        return self._viewed({"validation": FoldRows(None)}, {"validation": rows})

    def close(self) -> None:
        """Deletes the batches from scratch disk. A view has none of its own."""
        if not self.view:
            self.spool.close()

    def _viewed(self, view: dict[str, FoldRows], rows: dict[str, int]) -> "Shard":
        by_fold, whole = self.datasets["train"].by_fold, f"{self.digest['train']}/{self.folds_digest}"
        return replace(
            self,
            rows=rows,
            digest={
                name: int.from_bytes(blake2b(f"{whole}/{part.name}".encode(), digest_size=8).digest())
                for name, part in view.items()
            },
            datasets={name: by_fold.get(part.name, SpooledDataset()) for name, part in view.items()},
            split=SplitOutcome(),
            as_released=None,
            view=view,
        )
