"""Loads the rows to predict, as numbered parts."""

from collections.abc import Callable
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

    A part is one block of the input, so parts do not depend on the number of ranks.
    """

    def __init__(
        self,
        spec: Data,
        peers: Peers,
        scratch: Path,
        *,
        schema: Schema,
        keep: list[Column],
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
        self._paths = {
            n: blocks[t.piece, t.block] for n, t in enumerate(block_counts) if (t.piece, t.block) in blocks
        }
        self.kept = plan.columns.roles.keep
        self.files = plan.inventory.files
        self.numbers = list(self._paths)
        """This rank's parts. All ranks' together count from 0, in the order of the input."""
        self.rows = scan.count_rows().total()
        self.own_rows = sum(block_counts[number].rows for number in self.numbers)

    def read(self, number: int) -> Batch:
        """One of this rank's parts, with each kept column in the type that all parts share."""
        return self._encoder.encode(self._spool.get(self._paths[number]))

    def close(self) -> None:
        self._spool.close()
