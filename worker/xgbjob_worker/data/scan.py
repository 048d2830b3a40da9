"""The one pass over a rank's input, which takes each block through the four stages.

A block is parsed, filtered and turned into numbers, and this rank's rows of it are spooled.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from itertools import groupby, islice
from operator import attrgetter
from pathlib import Path

import numpy as np
from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.locations import is_remote
from xgbjob_api.reasons import Reason
from xgbjob_worker.data.errors import reading
from xgbjob_worker.data.partition import RowSelection, own_rows
from xgbjob_worker.data.plan import LoadPlan
from xgbjob_worker.data.read import (
    Parse,
    Piece,
    QuerySizes,
    QuoteAcrossPiecesError,
    SourceFile,
    TableFile,
    named_windows,
    open_table,
)
from xgbjob_worker.data.spool import Spool
from xgbjob_worker.data.threads import ordered_map
from xgbjob_worker.data.types import (
    Converter,
    Encoder,
    KnownTypes,
    SplitKeys,
    TableProfile,
    corrected_types,
    infer_schema,
    profile_of,
)
from xgbjob_worker.data.values import ValueKind
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Peers
from xgbjob_worker.storage import Input, public

REMOTE_THREADS = 4
"""The least number of threads for remote files, since they mostly wait for the network."""
STREAM_BYTES_A_RANK = 128 << 20
"""A larger piece, such as a compressed file, is divided by blocks, so that one rank parses each."""


class BlockCount(Record):
    """How many rows one block has."""

    piece: int
    block: int
    rows: int
    """Those that pass the filter and have a label, whichever rank takes them."""
    unlabelled: int


class ScanSummary(Record):
    """What a rank tells the others of its scan."""

    quote_across_pieces: bool = False
    """The scan has met a `QuoteAcrossPiecesError`, so nothing else here is set."""
    block_counts: list[BlockCount] = Field(default_factory=list)
    table: TableProfile = Field(default_factory=TableProfile)


@dataclass(frozen=True)
class SpooledBlock:
    """Where this rank's rows of one block are on scratch disk."""

    piece: int
    block: int
    dataset: str
    rows: Path
    keys: Path
    """The `SplitKeys`, kept apart so that they can be read alone."""


@dataclass(frozen=True)
class BlockTask:
    """A block to parse, and which of its rows this rank takes."""

    piece: int
    block: int
    selection: RowSelection
    parse: Parse


@dataclass(frozen=True)
class FileTask:
    """Blocks of one file that one thread works through in order."""

    source: SourceFile
    table: TableFile
    sizes: QuerySizes | None
    tasks: Iterable[BlockTask] = ()


class Scan:
    """One pass of one rank over its pieces of the input, and what all ranks found in theirs."""

    def __init__(
        self,
        plan: LoadPlan,
        peers: Peers,
        spool: Spool,
        pieces: Sequence[Piece],
        threads: int,
        types: KnownTypes,
    ) -> None:
        self.pieces = pieces
        self.converter = Converter(plan.columns, types)
        self.blocks: list[SpooledBlock] = []
        self.summaries: list[ScanSummary] = []
        self._plan = plan
        self._types = types
        self._peers = peers
        self.spool = spool
        remote = any(is_remote(source.file.location) for source in plan.inventory.sources)
        self._threads = max(threads, REMOTE_THREADS) if remote else threads
        self._block_counts: list[BlockCount] = []

    def run(self, selections: Sequence[RowSelection | None], key: str) -> None:
        """Reads this rank's selection of each piece, and exchanges summaries with the other ranks."""
        mine = [(index, selection) for index, selection in enumerate(selections) if selection]
        try:
            for _, own in groupby(mine, lambda selection: self._dataset_of(selection[0])):
                list(ordered_map(self._work, self._file_tasks(list(own)), self._threads))
            self.blocks.sort(key=attrgetter("piece", "block"))
            summary = ScanSummary(
                block_counts=sorted(self._block_counts, key=attrgetter("piece", "block")),
                table=profile_of(self.converter, self._plan.columns.options.decimal),
            )
        except QuoteAcrossPiecesError:
            summary = ScanSummary(quote_across_pieces=True)
        answers = self._peers.gather(key, summary.model_dump_json().encode())
        self.summaries = list(map(ScanSummary.model_validate_json, answers))
        if any(summary.quote_across_pieces for summary in self.summaries):
            raise QuoteAcrossPiecesError

    def corrected_types(self) -> KnownTypes | None:
        """The types to scan again with, if all ranks' profiles together show that a column was misread."""
        return corrected_types(self.converter, self._types, [summary.table for summary in self.summaries])

    def infer_schema(self) -> tuple[Encoder, list[str]]:
        """This rank's encoder into the job's schema, and all warnings about the files, rows and columns."""
        plan, tables = self._plan, [summary.table for summary in self.summaries]
        encoder, of_columns = infer_schema(plan.columns, self.converter, tables, self.count_rows().total())
        of_rows = [
            f"data.{dataset}: rows with no label are left out: {rows:,}"
            for dataset, rows in self._unlabelled().items()
            if rows
        ]
        return encoder, plan.inventory.warnings + plan.columns.roles.warnings + of_rows + of_columns

    def count_rows(self) -> Counter[str]:
        """The whole job's rows by data set, before any split. Refuses a data set with none."""
        rows: Counter[str] = Counter()
        for count in self.block_counts():
            rows[self._dataset_of(count.piece)] += count.rows
        for dataset in self._plan.inventory.datasets:
            if not rows[dataset]:
                filters = self._plan.read.filters
                filtered = f" that passes data.filter{named_windows(filters)}" if filters else ""
                which = " with a label" if self._unlabelled()[dataset] else filtered
                location = public(self._plan.read.locations[dataset])
                raise JobError(Reason.NO_ROWS, f"data.{dataset}: {location} has no row{which}")
        return rows

    def training_keys(self) -> Iterator[SplitKeys]:
        """Reads the split keys of this rank's blocks of `data.train` back from the spool, `shifted`."""
        starts = self.starts()
        for block in self.blocks:
            if block.dataset == "train":
                yield self.spool.get(block.keys).shifted(starts[block.piece, block.block])

    def first_kinds(self) -> dict[str, ValueKind]:
        """Reads the first block alone, for the kinds that one rank would give the columns."""
        file_task = self._open(self.pieces[0].source)
        with suppress(QuoteAcrossPiecesError):
            self._work(replace(file_task, tasks=islice(self._block_tasks(file_task, 0, RowSelection()), 1)))
        return {column.name: column.kind for column in self.converter.columns if column.kind}

    def block_counts(self) -> list[BlockCount]:
        """The counts of all ranks' blocks, in the order of the input."""
        unique = {
            (count.piece, count.block): count for summary in self.summaries for count in summary.block_counts
        }
        return [unique[key] for key in sorted(unique)]

    def starts(self) -> dict[tuple[int, int], int]:
        """The position of each block's first row within its data set, by piece and block."""
        starts: dict[tuple[int, int], int] = {}
        rows: dict[str, int] = defaultdict(int)
        for count in self.block_counts():
            dataset = self._dataset_of(count.piece)
            starts[count.piece, count.block] = rows[dataset]
            rows[dataset] += count.rows
        return starts

    def rows_by_piece(self) -> list[int]:
        """The rows in each piece, whichever ranks read it."""
        rows: dict[int, int] = defaultdict(int)
        for count in self.block_counts():
            rows[count.piece] += count.rows
        return [rows[index] for index in range(len(self.pieces))]

    def _file_tasks(self, selections: list[tuple[int, RowSelection]]) -> Iterator[FileTask]:
        """Yields the work that any thread may do.

        Blocks whose order matters are worked through here and now.
        """
        for _, own in groupby(selections, lambda selection: id(self.pieces[selection[0]].source)):
            of_file = list(own)
            source = self.pieces[of_file[0][0]].source
            file_task = self._open(source, max(1, self._threads // len(selections)))
            for index, selection in of_file:
                tasks = self._block_tasks(file_task, index, selection)
                while not self.converter.types_known and (task := next(tasks, None)):
                    self._work(replace(file_task, tasks=[task]))
                if len(selections) < self._threads:
                    yield from (replace(file_task, tasks=[task]) for task in tasks)
                else:
                    yield replace(file_task, tasks=tasks)
            self._check_query_sizes(file_task)

    def _check_query_sizes(self, file_task: FileTask) -> None:
        if file_task.sizes:
            with _errors_naming(file_task.source):
                file_task.sizes.check_used_up()

    def _open(self, source: SourceFile, threads: int = 1) -> FileTask:
        options, file = self._plan.read, source.file
        files = Input(options.locations[file.dataset])
        with _errors_naming(source):
            table = open_table(files.open(file), source.format, replace(options.parse, threads=threads))
            return FileTask(
                source, table, QuerySizes(files.open(source.group_sizes)) if source.group_sizes else None
            )

    def _block_tasks(self, file_task: FileTask, index: int, selection: RowSelection) -> Iterator[BlockTask]:
        """The blocks of one piece that this rank parses."""
        piece = self.pieces[index]
        by_blocks = self._plan.columns.predicts or piece.size > STREAM_BYTES_A_RANK * self._peers.world
        with _errors_naming(file_task.source):
            columns = self.converter.columns_in(file_task.source, file_task.table)
            for number, parse in enumerate(
                file_task.table.blocks(piece.number, columns, self.converter.text_columns)
            ):
                if not by_blocks or selection.takes(np.array([number]))[0]:
                    yield BlockTask(index, number, RowSelection() if by_blocks else selection, parse)

    def _work(self, file_task: FileTask) -> None:
        """Parses, filters, converts and spools the blocks of one task."""
        for task in file_task.tasks:
            try:
                with _errors_naming(file_task.source):
                    block = self.converter.parsed(file_task.table, task.parse)
                    rows = self.converter.select(file_task.source, file_task.table, block, file_task.sizes)
                    own = own_rows(task.selection, task.block, rows.count, rows.qid, self._peers)
                    converted = self.converter.convert(rows, own) if len(own) else None
            except JobError:
                if file_task.table.may_start_in_quotes:
                    raise QuoteAcrossPiecesError from None
                raise
            place = {"piece": task.piece, "block": task.block}
            self._block_counts.append(BlockCount(**place, rows=rows.count, unlabelled=rows.unlabelled))
            if converted:
                paths = map(self.spool.put, converted)
                self.blocks.append(
                    SpooledBlock(task.piece, task.block, file_task.source.file.dataset, *paths)
                )

    def _dataset_of(self, piece: int) -> str:
        return self.pieces[piece].source.file.dataset

    def _unlabelled(self) -> dict[str, int]:
        """The whole job's rows that have no label, by data set."""
        rows = dict.fromkeys(self._plan.inventory.datasets, 0)
        for count in self.block_counts():
            rows[self._dataset_of(count.piece)] += count.unlabelled
        return rows


def _errors_naming(source: SourceFile) -> AbstractContextManager[None]:
    return reading(f"data.{source.file.dataset}", source.file.location)
