"""A rank's way from `spec.data` to its share of the rows.

1. One rank surveys the files (`inventory`), and all work out the columns' roles (`plan`).
2. The files' pieces are dealt (`dealing`). Each rank parses its own onto scratch disk (`scan`).
   They do so again only if the whole of a column shows that they have misread it.
3. Ranks swap what they saw, and each derives the same schema (`agreement`).
4. Each recodes its rows, splits them (`splits`) and piles them up as batches (`share`).

Every step depends only on the files, the spec and the number of ranks, so a replacement worker that
repeats them alone, with the answers that the tracker remembers, gets the share of the one it replaces.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from math import sqrt
from pathlib import Path

import numpy as np
import pyarrow as pa

from xgbjob_api.reasons import Reason
from xgbjob_api.spec.data import Data
from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.partition.assignment import Hand, deal, take_turns
from xgbjob_worker.data.partition.splits import Splitter
from xgbjob_worker.data.plan import Plan
from xgbjob_worker.data.read.formats.table import QuoteAcrossPiecesError
from xgbjob_worker.data.read.inventory import DATASETS, Piece
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.spool.digest import MODULUS, row_hashes
from xgbjob_worker.data.spool.scan import Scan, Spooled
from xgbjob_worker.data.spool.shard import Pile, Shard, batch_size, pile_up
from xgbjob_worker.data.spool.store import Spool
from xgbjob_worker.data.threads import ahead
from xgbjob_worker.data.types.conversion import ColumnTypes
from xgbjob_worker.data.types.inference import Agreement
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Alone, Peers

SMALL_BYTES = 8 << 20
"""Every rank reads a smaller input whole, and the rows are dealt one by one."""
FINE_ROUNDS = 256
UNEVEN = 1.15
UNLIKE = 0.05
"""Shares are unlike when their mean labels differ by this many standard deviations, beyond chance."""

Census = list[dict[str, list[float]]]
"""By rank and data set: the rows, and the sums of their labels, squared labels and hashes."""


def load(
    spec: Data,
    peers: Peers,
    scratch: Path,
    *,
    objective: str,
    schema: Schema | None = None,
    threads: int = 1,
    num_class: int | None = None,
    scratch_limit: int | None = None,
) -> Shard:
    """Called on every rank, outside any communicator. `schema` is that of a model to continue or to score."""
    plan = Plan.make(spec, peers, objective, schema, num_class)
    loader = Loader(plan, scratch, scratch_limit, threads)
    size = sum(sum(source.weights) for source in plan.inventory.sources)
    share = loader.shared_out(peers) if peers.world > 1 and size > SMALL_BYTES else None
    share = share or loader.row_by_row(peers)
    pa.default_memory_pool().release_unused()
    return share


class Loader:
    def __init__(self, plan: Plan, scratch: Path, scratch_limit: int | None, threads: int) -> None:
        self._plan = plan
        self._scratch = scratch
        self._scratch_limit = scratch_limit
        self._threads = threads
        self._tangled = False
        self._types = ColumnTypes()
        self._scans = 0

    def shared_out(self, peers: Peers) -> Shard | None:
        """Each rank reads its own pieces. None if that leaves a rank with nothing to train on."""
        scan, spool = self.scan(peers, "first")
        share, census = self.settle(scan, spool, peers, "first")
        if not self._plan.grouped and _lopsided(census, self._plan.primary):
            share.close()
            share, census = self.settle(*self.scan(peers, "second", scan.rows_by_piece()), peers, "second")
        if all(counts[self._plan.primary][0] for counts in census):
            return share
        share.close()
        return None

    def row_by_row(self, peers: Peers) -> Shard:
        """Each rank reads everything, and keeps every so-manyth row or query of each data set."""
        whole, _ = self.settle(*self.scan(Alone(), "alone"), Alone(), "alone")
        if peers.world == 1:
            return whole
        primary = whole.datasets[self._plan.primary]
        ranks = min(peers.world, primary.queries or primary.rows)
        with whole.spool.closed_on_error():
            piles = self._piles(_in_turns(whole, peers.rank, ranks), whole.schema, whole.spool)
        return replace(whole, ranks=ranks, datasets=piles)

    def scan(self, peers: Peers, key: str, counted: list[int] | None = None) -> tuple[Scan, Spool]:
        """`counted` gives the pieces' true rows, for a finer deal than the first."""
        pieces = self._plan.inventory.pieces(tangled=self._tangled)
        if peers.world > 1 and pieces and not self._scans and not self._plan.schema:
            self._types = ColumnTypes.model_validate_json(
                peers.once("types", lambda: self._first_types(pieces))
            )
        self._scans += 1
        spool = Spool(self._scratch, self._scratch_limit)
        try:
            with spool.closed_on_error():
                scan = Scan(self._plan, peers, spool, pieces, self._threads, self._types)
                scan.run(self._hands(pieces, peers, counted), f"scan/{key}/{self._scans}")
                better = scan.review()
        except QuoteAcrossPiecesError:
            self._tangled = True
            return self.scan(peers, key)
        if better:
            spool.close()
            self._types = better
            return self.scan(peers, key, counted)
        return scan, spool

    def _first_types(self, pieces: list[Piece]) -> bytes:
        with closing(Spool(self._scratch)) as spool:
            kinds = Scan(self._plan, Alone(), spool, pieces, 1, self._types).first_kinds()
        return ColumnTypes(kinds=kinds).model_dump_json().encode()

    def _hands(self, pieces: list[Piece], peers: Peers, counted: list[int] | None) -> list[Hand | None]:
        if peers.world == 1 or (self._plan.grouped and not self._plan.predicts):
            return [Hand()] * len(pieces)
        weights = counted or [piece.weight for piece in pieces]
        hands: list[Hand | None] = []
        for dataset in DATASETS:
            own = [
                w for w, piece in zip(weights, pieces, strict=True) if piece.source.file.dataset == dataset
            ]
            hands += [
                dealt.get(peers.rank) for dealt in deal(own, peers.world, FINE_ROUNDS if counted else 1)
            ]
        return hands

    def settle(self, scan: Scan, spool: Spool, peers: Peers, key: str) -> tuple[Shard, Census]:
        plan, split = self._plan, self._plan.spec.split
        with spool.closed_on_error():
            agreement = Agreement(plan, scan)
            splitter = (
                Splitter(split, scan, spool, peers, f"split/{key}") if split and plan.spec.train else None
            )
            starts = scan.starts()
            sums: list[tuple[str, int]] = []

            def recoded(block: Spooled) -> list[tuple[str, Batch]]:
                batch, keys = agreement.recode(spool.pop(block.rows)), spool.pop(block.keys)
                hashes = row_hashes(batch, keys.position.astype(np.int64) + starts[block.piece, block.block])
                if splitter is None or block.dataset != "train":
                    sums.append((block.dataset, int(hashes.sum())))
                    return [(block.dataset, batch)]
                parts = list(splitter.parts(block, keys))
                sums.extend([(dataset, int(hashes[rows].sum())) for dataset, rows in parts])
                return [(dataset, batch[rows]) for dataset, rows in parts]

            scattered = plan.grouped and _scattered(scan, spool)
            parts = (part for parts in ahead(recoded, scan.blocks, self._threads) for part in parts)
            piles = self._piles(_by_query(parts) if scattered else parts, agreement.schema, spool)
            mine = {
                dataset: [p.rows, p.label_sum, p.label_squares, sum(s for of, s in sums if of == dataset)]
                for dataset, p in piles.items()
            }
            census: Census = list(map(json.loads, peers.gather(f"census/{key}", json.dumps(mine).encode())))
            rows = _job_rows(census)
        digest = {dataset: int(sum(counts[dataset][3] for counts in census)) % MODULUS for dataset in rows}
        files, warnings = plan.inventory.files, agreement.warnings
        return Shard(
            agreement.schema, files, rows, digest, peers.world, warnings, piles, spool, self._threads
        ), census

    def _piles(self, rows: Iterable[tuple[str, Batch]], schema: Schema, spool: Spool) -> dict[str, Pile]:
        spec = self._plan.spec
        split = spec.split if spec.train else None
        datasets = [dataset for dataset in DATASETS if getattr(spec, dataset) or getattr(split, dataset, 0)]
        return pile_up(
            rows, datasets, batch_size(schema, sparse=self._plan.layout.sparse), spool, self._threads
        )


def _in_turns(whole: Shard, rank: int, ranks: int) -> Iterator[tuple[str, Batch]]:
    for dataset, pile in whole.datasets.items():
        dealt = 0
        for batch in map(whole.spool.pop, pile.paths):
            new = np.ones(len(batch), bool) if batch.qid is None else np.diff(batch.qid, prepend=-1) > 0
            numbers, dealt = dealt + np.cumsum(new) - 1, dealt + int(new.sum())
            yield dataset, batch[np.flatnonzero(take_turns(numbers, ranks) == rank)]


def _scattered(scan: Scan, spool: Spool) -> bool:
    """Whether some query's rows are not adjacent."""
    last = dict.fromkeys(DATASETS, 0)
    for block in scan.blocks:
        qid = spool.get(block.keys).qid
        if (np.diff(qid, prepend=last[block.dataset]) < 0).any():
            return True
        last[block.dataset] = qid[-1]
    return False


def _by_query(rows: Iterable[tuple[str, Batch]]) -> Iterator[tuple[str, Batch]]:
    held = defaultdict(list)
    for dataset, batch in rows:
        held[dataset].append(batch)
    for dataset in list(held):
        batch = Batch.joined(held.pop(dataset))
        assert batch.qid is not None
        yield dataset, batch[np.argsort(batch.qid, kind="stable")]


def _job_rows(census: Census) -> dict[str, int]:
    rows = {dataset: int(sum(counts[dataset][0] for counts in census)) for dataset in census[0]}
    for dataset, count in rows.items():
        if not count:
            raise JobError(
                Reason.NO_ROWS,
                f"data.split leaves none of the {sum(rows.values()):,} rows for {dataset}: "
                "change its shares, or split by a column with more distinct values",
            )
    return rows


def _lopsided(census: Census, primary: str) -> bool:
    """Whether the shares came out uneven, as after a filter, or unlike, as from a sorted file."""
    sizes = [counts[primary][0] for counts in census]
    if not min(sizes) or max(sizes) > UNEVEN * sum(sizes) / len(sizes):
        return True
    for dataset in {"train", "validation"} & set(census[0]):
        shares = [counts[dataset][:3] for counts in census if counts[dataset][0]]
        rows, total, squares = np.sum(shares, axis=0)
        mean = total / rows
        spread = sqrt(max(0.0, squares / rows - mean**2))
        if spread and any(abs(s / n - mean) > spread * (UNLIKE + 4 / sqrt(n)) for n, s, _ in shares):
            return True
    return False
