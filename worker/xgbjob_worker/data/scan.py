"""The one pass over a rank's input: blocks are parsed, filtered, turned into numbers and spooled."""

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
from xgbjob_worker.data.partition import Hand, own_rows
from xgbjob_worker.data.read import (
    GroupSizes,
    Parse,
    Piece,
    QuoteAcrossPiecesError,
    Source,
    TableFile,
    open_table,
)
from xgbjob_worker.data.spool import Spool
from xgbjob_worker.data.threads import ahead
from xgbjob_worker.data.types import (
    ColumnTypes,
    Converter,
    Encoder,
    Keys,
    TableProfile,
    corrected_types,
    infer_schema,
    profile_of,
)
from xgbjob_worker.data.values import Kind
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Peers
from xgbjob_worker.storage import Input, public

REMOTE_THREADS = 4
"""They mostly wait for the network."""
STREAM_BYTES_A_RANK = 128 << 20
"""A larger piece, such as a compressed file, is shared out by blocks: each is parsed by one rank only."""


class Tally(Record):
    piece: int
    block: int
    rows: int
    """Those that are used, by whichever rank."""
    unlabelled: int


class Summary(Record):
    """What a rank tells the others of its scan."""

    quote_across_pieces: bool = False
    """The scan has met a `QuoteAcrossPiecesError`, so nothing else here is set."""
    tallies: list[Tally] = Field(default_factory=list)
    table: TableProfile = Field(default_factory=TableProfile)


@dataclass(frozen=True)
class Spooled:
    piece: int
    block: int
    dataset: str
    rows: Path
    keys: Path
    """What the split goes by, kept apart so that it can be read alone."""


@dataclass(frozen=True)
class Turn:
    """A block to parse, and this rank's hand of its rows."""

    piece: int
    block: int
    hand: Hand
    parse: Parse


@dataclass(frozen=True)
class Errand:
    """Blocks of one file that one thread works through in order."""

    source: Source
    table: TableFile
    sizes: GroupSizes | None
    turns: Iterable[Turn] = ()


class Scan:
    def __init__(
        self,
        plan: Plan,
        peers: Peers,
        spool: Spool,
        pieces: Sequence[Piece],
        threads: int,
        types: ColumnTypes,
    ) -> None:
        self.pieces = pieces
        self.converter = Converter(plan.columns, types)
        self.blocks: list[Spooled] = []
        self.summaries: list[Summary] = []
        self._plan = plan
        self._types = types
        self._peers = peers
        self.spool = spool
        remote = any(is_remote(source.file.location) for source in plan.inventory.sources)
        self._threads = max(threads, REMOTE_THREADS) if remote else threads
        self._tallies: list[Tally] = []

    def run(self, hands: Sequence[Hand | None], key: str) -> None:
        """Reads this rank's hand of each piece, and swaps summaries with the other ranks."""
        mine = [(index, hand) for index, hand in enumerate(hands) if hand]
        try:
            for _, own in groupby(mine, lambda hand: self._dataset_of(hand[0])):
                list(ahead(self._work, self._errands(list(own)), self._threads))
            self.blocks.sort(key=attrgetter("piece", "block"))
            summary = Summary(
                tallies=sorted(self._tallies, key=attrgetter("piece", "block")),
                table=profile_of(self.converter, self._plan.columns.options.decimal),
            )
        except QuoteAcrossPiecesError:
            summary = Summary(quote_across_pieces=True)
        answers = self._peers.gather(key, summary.model_dump_json().encode())
        self.summaries = list(map(Summary.model_validate_json, answers))
        if any(summary.quote_across_pieces for summary in self.summaries):
            raise QuoteAcrossPiecesError

    def corrected_types(self) -> ColumnTypes | None:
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
        for tally in self.tallies():
            rows[self._dataset_of(tally.piece)] += tally.rows
        for dataset in self._plan.inventory.datasets:
            if not rows[dataset]:
                filtered = " that passes data.filter" if self._plan.read.filters else ""
                which = " with a label" if self._unlabelled()[dataset] else filtered
                location = public(self._plan.read.locations[dataset])
                raise JobError(Reason.NO_ROWS, f"data.{dataset}: {location} has no row{which}")
        return rows

    def training_keys(self) -> Iterator[Keys]:
        """Reads the split keys of this rank's blocks of `data.train` back from the spool."""
        for block in self.blocks:
            if block.dataset == "train":
                yield self.spool.get(block.keys)

    def first_kinds(self) -> dict[str, Kind]:
        """Reads the first block alone, for the kinds that one rank would give the columns."""
        errand = self._open(self.pieces[0].source)
        with suppress(QuoteAcrossPiecesError):
            self._work(replace(errand, turns=islice(self._turns(errand, 0, Hand()), 1)))
        return {column.name: column.kind for column in self.converter.columns if column.kind}

    def tallies(self) -> list[Tally]:
        """Of all ranks' blocks, in the order of the input."""
        unique = {
            (tally.piece, tally.block): tally for summary in self.summaries for tally in summary.tallies
        }
        return [unique[key] for key in sorted(unique)]

    def starts(self) -> dict[tuple[int, int], int]:
        """By piece and block, the position of its first row among those of its files' data set."""
        starts: dict[tuple[int, int], int] = {}
        rows: dict[str, int] = defaultdict(int)
        for tally in self.tallies():
            dataset = self._dataset_of(tally.piece)
            starts[tally.piece, tally.block] = rows[dataset]
            rows[dataset] += tally.rows
        return starts

    def rows_by_piece(self) -> list[int]:
        rows: dict[int, int] = defaultdict(int)
        for tally in self.tallies():
            rows[tally.piece] += tally.rows
        return [rows[index] for index in range(len(self.pieces))]

    def _errands(self, hands: list[tuple[int, Hand]]) -> Iterator[Errand]:
        """Blocks whose order matters are worked here and now. The rest are left to any thread."""
        for _, own in groupby(hands, lambda hand: id(self.pieces[hand[0]].source)):
            of_file = list(own)
            source = self.pieces[of_file[0][0]].source
            errand = self._open(source)
            for index, hand in of_file:
                turns = self._turns(errand, index, hand)
                while not self.converter.settled and (turn := next(turns, None)):
                    self._work(replace(errand, turns=[turn]))
                if len(hands) < self._threads:
                    yield from (replace(errand, turns=[turn]) for turn in turns)
                else:
                    yield replace(errand, turns=turns)
            if errand.sizes:
                with _naming(source):
                    errand.sizes.check_used_up()

    def _open(self, source: Source) -> Errand:
        options, file = self._plan.read, source.file
        files = Input(options.locations[file.dataset])
        with _naming(source):
            table = open_table(files.open(file), source.format, options.parse)
            return Errand(
                source, table, GroupSizes(files.open(source.group_sizes)) if source.group_sizes else None
            )

    def _turns(self, errand: Errand, index: int, hand: Hand) -> Iterator[Turn]:
        piece = self.pieces[index]
        by_blocks = self._plan.columns.predicts or piece.weight > STREAM_BYTES_A_RANK * self._peers.world
        with _naming(errand.source):
            columns = self.converter.columns_in(errand.source, errand.table)
            for number, parse in enumerate(
                errand.table.blocks(piece.number, columns, self.converter.as_text)
            ):
                if not by_blocks or hand.takes(np.array([number]))[0]:
                    yield Turn(index, number, Hand() if by_blocks else hand, parse)

    def _work(self, errand: Errand) -> None:
        for turn in errand.turns:
            try:
                with _naming(errand.source):
                    block = self.converter.parsed(errand.table, turn.parse)
                    rows = self.converter.select(errand.source, errand.table, block, errand.sizes)
                    own = own_rows(turn.hand, turn.block, rows.count, rows.qid, self._peers)
                    converted = self.converter.convert(rows, own) if len(own) else None
            except JobError:
                if errand.table.doubtful:
                    raise QuoteAcrossPiecesError from None
                raise
            place = {"piece": turn.piece, "block": turn.block}
            self._tallies.append(Tally(**place, rows=rows.count, unlabelled=rows.unlabelled))
            if converted:
                paths = map(self.spool.put, converted)
                self.blocks.append(Spooled(turn.piece, turn.block, errand.source.file.dataset, *paths))

    def _dataset_of(self, piece: int) -> str:
        return self.pieces[piece].source.file.dataset

    def _unlabelled(self) -> dict[str, int]:
        """The whole job's rows that have no label, by data set."""
        rows = dict.fromkeys(self._plan.inventory.datasets, 0)
        for tally in self.tallies():
            rows[self._dataset_of(tally.piece)] += tally.unlabelled
        return rows


def _naming(source: Source) -> AbstractContextManager[None]:
    return reading(f"data.{source.file.dataset}", source.file.location)
