"""The one pass over a rank's input: blocks are parsed, filtered, turned into numbers and spooled."""

from collections import defaultdict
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
from xgbjob_worker.data.errors import reading
from xgbjob_worker.data.partition.assignment import Hand
from xgbjob_worker.data.plan import Plan
from xgbjob_worker.data.read.filters import ConditionFinding
from xgbjob_worker.data.read.formats import open_table
from xgbjob_worker.data.read.formats.table import Parse, QuoteAcrossPiecesError, TableFile
from xgbjob_worker.data.read.inventory import Piece, Source
from xgbjob_worker.data.read.query_sizes import GroupSizes
from xgbjob_worker.data.spool.store import Spool
from xgbjob_worker.data.threads import ahead
from xgbjob_worker.data.types import categories
from xgbjob_worker.data.types.columns import Finding
from xgbjob_worker.data.types.conversion import ColumnTypes, Converter, Rows
from xgbjob_worker.data.types.kept import KeptType
from xgbjob_worker.data.types.labels import LabelFinding
from xgbjob_worker.data.values import missing
from xgbjob_worker.data.values.cells import Array
from xgbjob_worker.data.values.literals import Kind
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Peers
from xgbjob_worker.storage import Input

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

    tangled: bool = False
    tallies: list[Tally]
    features: list[Finding]
    label: LabelFinding | None = None
    width: int
    """Of a sparse matrix."""
    kept: list[list[KeptType]]
    filters: list[ConditionFinding] = Field(default_factory=list)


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
        self.converter = Converter(plan, types)
        self.blocks: list[Spooled] = []
        self.summaries: list[Summary] = []
        self._plan = plan
        self._types = types
        self._peers = peers
        self._spool = spool
        remote = any(is_remote(source.file.location) for source in plan.inventory.sources)
        self._threads = max(threads, REMOTE_THREADS) if remote else threads
        self._tallies: list[Tally] = []

    def run(self, hands: Sequence[Hand | None], key: str) -> None:
        """Reads this rank's hand of each piece, and swaps summaries with the other ranks."""
        mine = [(index, hand) for index, hand in enumerate(hands) if hand]
        try:
            for _, own in groupby(mine, lambda hand: self.pieces[hand[0]].source.file.dataset):
                list(ahead(self._work, self._errands(list(own)), self._threads))
            self.blocks.sort(key=attrgetter("piece", "block"))
            summary = self._summary()
        except QuoteAcrossPiecesError:
            summary = Summary(tangled=True, tallies=[], features=[], label=None, width=0, kept=[])
        answers = self._peers.gather(key, summary.model_dump_json().encode())
        self.summaries = list(map(Summary.model_validate_json, answers))
        if any(summary.tangled for summary in self.summaries):
            raise QuoteAcrossPiecesError

    def review(self) -> ColumnTypes | None:
        """What the ranks have learnt of the columns, if they would have read other rows or values with it."""
        converter, summaries, kinds = self.converter, self.summaries, dict(self._types.kinds)
        readings = {
            index: condition.review([summary.filters[index] for summary in summaries])
            for index, condition in enumerate(converter.filters)
        }
        stands = all(
            readings[index] == condition.reading for index, condition in enumerate(converter.filters)
        )
        label = self._types.label
        if converter.label:
            label = converter.label.review([summary.label for summary in summaries if summary.label])
            stands &= label == converter.label.reading
        for index, column in enumerate(converter.features):
            findings = [summary.features[index] for summary in summaries]
            late = any(finding.late for finding in findings)
            if late and missing.values_among({*categories.clues_of(findings), "NA"}):
                kinds[column.name], stands = "category", False  # Its empty rows may have been `NA`.
        return None if stands else ColumnTypes(kinds=kinds, label=label, filters=readings)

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
            dataset = self.pieces[tally.piece].source.file.dataset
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
        by_blocks = self._plan.predicts or piece.weight > STREAM_BYTES_A_RANK * self._peers.world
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
                    own = self._own(turn, rows)
                    converted = self.converter.convert(rows, own) if len(own) else None
            except JobError:
                if errand.table.doubtful:
                    raise QuoteAcrossPiecesError from None
                raise
            place = {"piece": turn.piece, "block": turn.block}
            self._tallies.append(Tally(**place, rows=rows.count, unlabelled=rows.unlabelled))
            if converted:
                paths = map(self._spool.put, converted)
                self.blocks.append(Spooled(turn.piece, turn.block, errand.source.file.dataset, *paths))

    def _own(self, turn: Turn, rows: Rows) -> Array:
        every = np.arange(rows.count, dtype=np.int32)
        if rows.qid is not None:
            return np.compress(rows.qid % self._peers.world == self._peers.rank, every)
        return every if turn.hand.whole else np.compress(turn.hand.takes(every + turn.block), every)

    def _summary(self) -> Summary:
        converter = self.converter
        return Summary(
            tallies=sorted(self._tallies, key=attrgetter("piece", "block")),
            features=[column.finding(self._plan.spec.decimal) for column in converter.features],
            label=converter.label.finding() if converter.label else None,
            width=converter.width,
            kept=[sorted(types, key=str) for types in converter.kept_types],
            filters=[condition.finding() for condition in converter.filters],
        )


def _naming(source: Source) -> AbstractContextManager[None]:
    return reading(f"data.{source.file.dataset}", source.file.location)
