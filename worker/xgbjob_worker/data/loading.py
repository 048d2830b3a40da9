"""Loads a rank's shard of the rows. This is the driver, which takes the stages in order.

1. `LoadPlan.make`: one rank lists the files, and all work out the columns' roles.
2. `Loader.scan`: each rank reads its pieces of the files, types the columns, takes its own rows and
   spools them. The ranks then exchange what they saw, and scan again only if a column was misread.
3. `Loader.build_shard`: each rank derives the same schema, encodes its rows by it, splits them into data
   sets, and spools them as batches.

Every step depends only on the files, the spec and the number of ranks. So a replacement worker that repeats
them alone, with the answers that the tracker remembers, gets the shard of the one that it replaces. A rank
that restarts in its pod skips the last two, and takes over the batches on its disk.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from xgbjob_api.spec.data import Column, Data
from xgbjob_worker.data import partition
from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.dividing import Dividing
from xgbjob_worker.data.plan import LoadPlan
from xgbjob_worker.data.read import Piece, QuoteAcrossPiecesError
from xgbjob_worker.data.scan import Scan
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.spool import (
    Manifest,
    RecordingPeers,
    Shard,
    Spool,
    SpooledDataset,
    batch_size,
    digest_of,
    take_over,
    write_batches,
)
from xgbjob_worker.data.threads import ordered_map
from xgbjob_worker.data.types import KnownTypes
from xgbjob_worker.peers import Alone, Peers

log = logging.getLogger(__name__)

SMALL_BYTES = 8 << 20
"""Every rank reads a smaller input whole, and the rows go to the ranks one by one."""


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
    on_plan: Callable[[LoadPlan], None] = lambda _: None,
    left: Path | None = None,
    keep: Sequence[Column] = (),
) -> Shard:
    """Loads this rank's shard. Every rank calls it, outside any communicator.

    `schema` is that of a model to continue or to score. `on_plan` is called before any row is read. `left` is
    the `scratch` of this rank's last process, which was loading for the same job. Held-out batches carry the
    input columns in `keep`, whatever else they are for.
    """
    plan = LoadPlan.make(spec, peers, objective, schema, num_class).keeping(keep)
    on_plan(plan)
    loader = Loader(plan, scratch, scratch_limit, threads)
    if left and left.exists() and (kept := loader.kept(left, peers)):
        return kept
    shard = loader.load(recording := RecordingPeers(peers))
    Manifest.of(shard, recording).write(shard.spool)
    pa.default_memory_pool().release_unused()
    return shard


class Loader:
    """Carries out a plan on one rank. A `key` names an exchange with the peers, and is used once."""

    def __init__(self, plan: LoadPlan, scratch: Path, scratch_limit: int | None, threads: int) -> None:
        self._plan = plan
        self._scratch = scratch
        self._scratch_limit = scratch_limit
        self._threads = threads
        self._whole_csv_files = False
        self._types = KnownTypes()
        self._scans = 0
        self._run_rows = partition.RUN_ROWS
        self._lacked_a_fold = False

    def load(self, peers: Peers) -> Shard:
        """Loads this rank's shard: by pieces, unless the input is too small for that."""
        shard = self.by_pieces(peers) if peers.world > 1 and self._plan.inventory.size > SMALL_BYTES else None
        shard = replace(shard, as_released=self.as_released) if shard else self.by_rows(peers)
        return replace(shard, split=shard.split.replace(changed_shards=self._lacked_a_fold))

    def kept(self, left: Path, peers: Peers) -> Shard | None:
        """Takes over the shard that this rank's last process has `left`. None unless it is still right."""
        spool = Spool(self._scratch, self._scratch_limit)
        with spool.closed_on_error():
            manifest = take_over(left, peers, spool, self._threads)
        if manifest is None:
            spool.close()
            return None
        log.info("Rank %d keeps its rows from before the restart", peers.rank)
        shard = manifest.shard(spool, self._plan.inventory.files, self._threads, self._plan.kept)
        return replace(shard, as_released=self.as_released) if manifest.by_pieces else shard

    def by_pieces(self, peers: Peers) -> Shard | None:
        """Loads only this rank's pieces of the files. None if that leaves a rank, or one's fold, no rows."""
        columns = self._plan.columns
        scan = self.scan(peers, "first")
        shard, stats = self.build_shard(scan, peers, "first")
        if not columns.grouped and partition.is_unbalanced(stats, columns.primary):
            shard.close()
            shard, stats = self.build_shard(self.scan(peers, "second", scan.rows_by_piece()), peers, "second")
        if all(each[columns.primary].fewest for each in stats):
            return shard
        shard.close()
        return None

    def as_released(self, peers: Peers) -> Shard | None:
        """Loads the pieces again as release 0.1.0 divided them, which was row by row."""
        loader = Loader(self._plan, self._scratch, self._scratch_limit, self._threads)
        loader._run_rows = 1  # A new one, since a rank that kept its rows has learnt nothing of the files.
        return loader.by_pieces(peers)

    def by_rows(self, peers: Peers) -> Shard:
        """Loads everything, and keeps this rank's turn of the rows or queries of each data set."""
        whole, _ = self.build_shard(self.scan(Alone(), "alone"), Alone(), "alone")
        if peers.world == 1:
            return whole
        primary = whole.datasets[self._plan.columns.primary]
        ranks = min(peers.world, primary.queries or primary.rows)
        while (
            ranks > 1
            and whole.folds
            and not partition.all_learn(whole.batches("train"), ranks, len(whole.folds))
        ):
            ranks, self._lacked_a_fold = ranks - 1, True
        own = (
            (name, batch)
            for name, dataset in whole.datasets.items()
            for batch in partition.round_robin(map(whole.spool.pop, dataset.paths), peers.rank, ranks)
        )
        with whole.spool.closed_on_error():
            return replace(whole, ranks=ranks, datasets=self._write(own, whole.schema, whole.spool))

    def scan(self, peers: Peers, key: str, counted: list[int] | None = None) -> Scan:
        """Reads this rank's rows onto scratch disk, again if need be, until the ranks have read them right.

        `counted` gives the pieces' true rows, for a finer assignment than the first.
        """
        columns = self._plan.columns
        pieces = self._pieces()
        if peers.world > 1 and pieces and not self._scans and not columns.schema:
            first = peers.once("types", lambda: self._first_types(pieces))
            self._types = KnownTypes.model_validate_json(first)
        self._scans += 1
        reads_all = peers.world == 1 or (columns.grouped and not columns.predicts)
        own = (
            [partition.RowSelection()] * len(pieces)
            if reads_all
            else partition.select_rows(pieces, peers, counted, self._run_rows)
        )
        spool = Spool(self._scratch, self._scratch_limit)
        try:
            with spool.closed_on_error():
                scan = self._new_scan(peers, spool, pieces)
                scan.run(own, f"scan/{key}/{self._scans}")
                corrected = scan.corrected_types()
        except QuoteAcrossPiecesError:
            self._whole_csv_files = True
            return self.scan(peers, key)
        if corrected:
            spool.close()
            self._types = corrected
            return self.scan(peers, key, counted)
        return scan

    def build_shard(self, scan: Scan, peers: Peers, key: str) -> tuple[Shard, list[partition.ShardStats]]:
        """Turns the scanned blocks into this rank's shard. Also gives every rank's statistics."""
        spool, plan = scan.spool, self._plan
        with spool.closed_on_error():
            encoder, warnings = scan.infer_schema()
            dividing = Dividing(plan, scan, encoder, peers, f"split/{key}")
            queries = ((block.dataset, spool.get(block.keys).qid) for block in scan.blocks)
            scattered = plan.columns.grouped and partition.are_scattered(queries)
            parts = (
                part for parts in ordered_map(dividing.parts, scan.blocks, self._threads) for part in parts
            )
            datasets = self._write(
                partition.sorted_by_query(parts) if scattered else parts, encoder.schema, spool
            )
            outcome = dividing.outcome()
            mine = {
                name: partition.RowStats(
                    own.rows,
                    own.label_sum,
                    own.label_squares,
                    dividing.hash_sum(name),
                    own.fewest(len(outcome.folds) if name == "train" else 0),
                )
                for name, own in datasets.items()
            }
            stats = partition.gather_stats(mine, peers, f"stats/{key}")
            rows = partition.total_rows(stats)
        self._lacked_a_fold |= any(own.rows and not own.fewest for each in stats for own in each.values())
        digest = {name: digest_of(each[name].hash_sum for each in stats) for name in rows}
        files, threads = plan.inventory.files, self._threads
        return Shard(
            encoder.schema,
            files,
            rows,
            digest,
            peers.world,
            warnings,
            datasets,
            spool,
            threads,
            plan.kept,
            outcome,
        ), stats

    def _pieces(self) -> list[Piece]:
        return self._plan.inventory.pieces(whole_csv_files=self._whole_csv_files)

    def _new_scan(self, peers: Peers, spool: Spool, pieces: list[Piece]) -> Scan:
        return Scan(self._plan, peers, spool, pieces, self._threads, self._types)

    def _first_types(self, pieces: list[Piece]) -> bytes:
        """The types that a single rank would give the columns, from the first block of the input."""
        with closing(Spool(self._scratch)) as spool:
            kinds = Scan(self._plan, Alone(), spool, pieces, 1, self._types).first_kinds()
        return KnownTypes(kinds=kinds).model_dump_json().encode()

    def _write(
        self, rows: Iterable[tuple[str, Batch]], schema: Schema, spool: Spool
    ) -> dict[str, SpooledDataset]:
        size = batch_size(schema, sparse=self._plan.inventory.layout.sparse)
        return write_batches(rows, self._plan.datasets, size, spool, self._threads)
