"""Loads the rows to predict, as numbered parts."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from xgbjob_api.spec.data import Column, Data
from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.errors import invalid
from xgbjob_worker.data.loading import Loader
from xgbjob_worker.data.plan import LoadPlan
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.peers import Peers
from xgbjob_worker.storage import public


class PredictionParts:
    """This rank's parts of `data.test`, on scratch disk.

    A part is one block of the input, or `most_rows` of one, so parts do not depend on the number of ranks.
    """

    def __init__(
        self,
        spec: Data,
        peers: Peers,
        scratch: Path,
        *,
        schema: Schema,
        keep: list[Column],
        most_rows: int | None = None,
        threads: int = 1,
        scratch_limit: int | None = None,
        on_plan: Callable[[LoadPlan], None] = lambda _: None,
    ) -> None:
        plan = LoadPlan.make(spec, peers, "", schema, keep=keep)
        if plan.inventory.layout.sparse and "weight" in plan.inventory.layout.columns and spec.weight is None:
            raise invalid(
                f"rows of {public(spec.test or '')} start with a pair, which libsvm reads as LABEL:WEIGHT: "
                "if it is a feature, put any label before it, and otherwise set data.weight to 'weight'"
            )
        on_plan(plan)
        scan = Loader(plan, scratch, scratch_limit, threads).scan(peers, "parts")
        self._spool = scan.spool
        with self._spool.closed_on_error():
            self._encoder, self.warnings = scan.infer_schema()
        blocks = {(block.piece, block.block): block.rows for block in scan.blocks}
        block_counts = [count for count in scan.block_counts() if count.rows]
        parts = [
            (blocks.get((count.piece, count.block)), rows)
            for count in block_counts
            for rows in _cuts(count.rows, most_rows or count.rows)
        ]
        self._parts = {number: (path, rows) for number, (path, rows) in enumerate(parts) if path is not None}
        self._block = lru_cache(1)(lambda path: self._encoder.encode(self._spool.get(path)))
        self.kept = plan.columns.roles.keep
        self.files = plan.inventory.files
        self.numbers = list(self._parts)
        """This rank's parts. All ranks' together count from 0, in the order of the input."""
        self.rows = scan.count_rows().total()
        self.own_rows = sum(rows.stop - rows.start for _, rows in self._parts.values())

    def read(self, number: int) -> Batch:
        """One of this rank's parts, with each kept column in the type that all parts share."""
        path, rows = self._parts[number]
        block = self._block(path)
        return block if rows == slice(0, len(block)) else block[rows]

    def close(self) -> None:
        self._block.cache_clear()
        self._spool.close()


def _cuts(rows: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
