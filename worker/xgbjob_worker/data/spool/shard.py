"""A rank's rows, as batches on scratch disk."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from xgbjob_api.spec.data import Column
from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.read import InputFile
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.spool.batching import SpooledDataset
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
    as_released: Callable[[Peers], "Shard | None"] | None = None
    """Loads the shard that release 0.1.0 gave this rank, where that may be another."""

    @property
    def own_rows(self) -> dict[str, int]:
        """This rank's number of rows, by data set."""
        return {dataset: spooled.rows for dataset, spooled in self.datasets.items()}

    def batches(self, dataset: str) -> Iterator[Batch]:
        """Reads this rank's batches of a data set, the same ones each time."""
        paths = self.datasets[dataset].paths if dataset in self.datasets else []
        return ordered_map(self.spool.get, paths, min(self.threads, READERS))

    def numbers(self, dataset: str) -> NDArray[np.int64]:
        """Reads the places in the input of this rank's rows of a data set."""
        return np.concatenate([np.empty(0, np.int64), *(batch.number for batch in self.batches(dataset))])

    def close(self) -> None:
        """Deletes the batches from scratch disk."""
        self.spool.close()
