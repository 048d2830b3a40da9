"""A rank's rows, as batches on scratch disk."""

from collections.abc import Iterator
from dataclasses import dataclass

from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.read import InputFile
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.spool.batching import Pile
from xgbjob_worker.data.spool.store import Spool
from xgbjob_worker.data.threads import ahead

READERS = 4


@dataclass(frozen=True)
class Shard:
    schema: Schema
    files: list[InputFile]
    rows: dict[str, int]
    """Of the whole job, by data set."""
    digest: dict[str, int]
    """Of the whole job's rows, by data set."""
    ranks: int
    """How many ranks take part. Each has a training row, and the ranks above hold nothing."""
    warnings: list[str]
    datasets: dict[str, Pile]
    spool: Spool
    threads: int

    @property
    def own_rows(self) -> dict[str, int]:
        return {dataset: pile.rows for dataset, pile in self.datasets.items()}

    def batches(self, dataset: str) -> Iterator[Batch]:
        """The same batches each time."""
        paths = self.datasets[dataset].paths if dataset in self.datasets else []
        return ahead(self.spool.get, paths, min(self.threads, READERS))

    def close(self) -> None:
        self.spool.close()
