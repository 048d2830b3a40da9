"""Loads a bounded sample of a job's files as the job itself would, and scales its rows up to all of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from xgbjob_api.reasons import Reason
from xgbjob_api.sizing import Table
from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.extent import after_split, parser_bytes, table_of_files, table_of_shard
from xgbjob_worker.data.loading import Loader
from xgbjob_worker.data.partition import RowSelection
from xgbjob_worker.data.plan import LoadPlan
from xgbjob_worker.data.read import Block, Parse, Piece
from xgbjob_worker.data.scan import BlockTask, FileTask, Scan
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.spool import Shard, Spool
from xgbjob_worker.data.types import KnownTypes
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Alone, Peers

BLOCKS = 16
"""The most that are read of each data set. A block is 2 MiB of text, or up to 65,536 rows of Parquet."""
PROBE_BYTES = 32 << 20
"""How much text is decompressed to learn how many rows a compressed file has, over all sampled files."""
KEPT_VALUES = 1 << 20
"""About how many values of training rows a sample keeps."""


@dataclass(frozen=True)
class Sample:
    """What a sample says of all of a job's data."""

    table: Table
    schema: Schema | None
    """None if no sampled row could be used."""
    rows_read: int
    notes: list[str]
    batches: list[Batch] = field(default_factory=list)
    """Some training rows, to grow trees on."""


def sample(plan: LoadPlan, scratch: Path, max_bin: int) -> Sample:
    """Reads blocks from all along each data set. Raises JobError for what the job would refuse in them."""
    # A few groups or dates may not fill every part of a split, so its shares are applied to the totals.
    loader = _SampleLoader(replace(plan, split=None, datasets=plan.inventory.datasets), scratch, None, 1)
    scan = loader.scan(Alone(), "sample")
    assert isinstance(scan, _SampleScan)
    notes = []
    if plan.read.filters and scan.read_in_part:
        notes.append("data.filter was judged by the first rows of some files: sorted rows may mislead it")
    try:
        shard, _ = loader.build_shard(scan, Alone(), "sample")
    except JobError as error:
        if error.reason != Reason.NO_ROWS or not (scan.read_in_part or loader.left_out):
            raise
        note = "the sample has no row that the job would use, so all rows are counted"
        return Sample(table_of_files(plan, max_bin), None, scan.parsed.total(), [note])
    with closing(shard):
        rows = {name: round(count * loader.scale[name]) for name, count in scan.rows_of_pieces().items()}
        table = table_of_shard(shard, after_split(rows, plan.split), max_bin)
        table, kept = table.replace(parser_bytes=parser_bytes(plan)), list(_thinned(shard))
    return Sample(table, shard.schema, scan.parsed.total(), notes, kept)


def _thinned(shard: Shard) -> Iterator[Batch]:
    """Yields a random share of the training rows, or of their queries, that has about `KEPT_VALUES`."""
    random = np.random.default_rng(0)
    for batch in shard.batches("train"):
        _, units = np.unique(np.arange(len(batch)) if batch.qid is None else batch.qid, return_inverse=True)
        chosen = random.random(len(batch)) * shard.datasets["train"].values < KEPT_VALUES
        if (rows := np.flatnonzero(chosen[units])).size:
            yield batch[rows]


class _SampleLoader(Loader):
    """Scans some pieces of each data set, spread evenly over its bytes."""

    scale: dict[str, float]
    """The size of each data set, relative to its chosen pieces."""

    @property
    def left_out(self) -> bool:
        return any(scale > 1 for scale in self.scale.values())

    def _pieces(self) -> list[Piece]:
        every, chosen, self.scale = super()._pieces(), [], {}
        for dataset in self._plan.inventory.datasets:
            own = some = [piece for piece in every if piece.source.file.dataset == dataset]
            ends = np.cumsum([0, *(piece.size for piece in own)])[1:]
            if len(own) > BLOCKS:
                middles = (np.arange(BLOCKS) + 0.5) / BLOCKS * ends[-1]
                some = [own[index] for index in np.unique(np.searchsorted(ends, middles))]
            chosen += some
            self.scale[dataset] = sum(p.size for p in own) / max(1, sum(p.size for p in some))
        return chosen

    def _new_scan(self, peers: Peers, spool: Spool, pieces: Sequence[Piece]) -> Scan:
        return _SampleScan(self._plan, spool, pieces, self._types)


class _SampleScan(Scan):
    """Reads only the first blocks of each piece."""

    def __init__(self, plan: LoadPlan, spool: Spool, pieces: Sequence[Piece], types: KnownTypes) -> None:
        super().__init__(plan, Alone(), spool, pieces, 1, types)
        self._threads = 1  # Also for a bucket, since the blocks are counted as they come.
        self.parsed: Counter[int] = Counter()
        """The rows that were read of each piece, before any filter."""
        self.read_in_part: dict[int, float] = {}
        """All rows of each piece that has more."""

    def rows_of_pieces(self) -> dict[str, float]:
        """The rows that the job would use of the whole pieces, by data set."""
        rows = dict.fromkeys(self._plan.inventory.datasets, 0.0)
        for index, used in enumerate(self.rows_by_piece()):
            parsed = max(1, self.parsed[index])
            rows[self._dataset_of(index)] += used * max(1, self.read_in_part.get(index, 0) / parsed)
        return rows

    def _block_tasks(self, file_task: FileTask, index: int, selection: RowSelection) -> Iterator[BlockTask]:
        piece, dataset = self.pieces[index], self._dataset_of(index)
        peers = sum(each.source.file.dataset == dataset for each in self.pieces)
        tasks = super()._block_tasks(file_task, index, selection)
        for task in islice(tasks, BLOCKS // peers):
            yield replace(task, parse=partial(self._counted, index, task.parse))
        if next(tasks, None):
            self.read_in_part[index] = file_task.table.count_rows(piece.number, PROBE_BYTES // peers)

    def _counted(self, index: int, parse: Parse) -> Block:
        block = parse()
        self.parsed[index] += block.rows
        return block

    def _check_query_sizes(self, file_task: FileTask) -> None:
        """A sample's rows do not add up to them."""
