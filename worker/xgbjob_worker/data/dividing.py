"""Encodes a scan's blocks by the job's schema, and divides their rows among the data sets."""

from dataclasses import replace

from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.partition import RowOrder, SplitOutcome, SplitTally, Splitter
from xgbjob_worker.data.plan import LoadPlan
from xgbjob_worker.data.scan import Scan, SpooledBlock
from xgbjob_worker.data.spool import row_hashes
from xgbjob_worker.data.types import Encoder, SplitKeys
from xgbjob_worker.peers import Peers


class Dividing:
    """One pass over a rank's spooled blocks. Every rank makes one, since they agree on the split's cuts."""

    def __init__(self, plan: LoadPlan, scan: Scan, encoder: Encoder, peers: Peers, key: str) -> None:
        self._plan = plan
        self._scan = scan
        self._encoder = encoder
        self._starts = scan.starts()
        self._hash_sums: dict[str, list[int]] = {dataset: [] for dataset in plan.datasets}
        if plan.split:
            rows, queries = scan.count_rows()["train"], len(scan.converter.queries["train"])
            order = RowOrder(
                plan.split, lambda: map(self._encoded, scan.training_keys()), rows, queries, peers, key
            )
            self._splitter, self._tally = Splitter(order, encoder.schema), SplitTally(order)

    def parts(self, block: SpooledBlock) -> list[tuple[str, Batch]]:
        """Takes a block off the spool, and gives its rows by data set. Several threads may call it."""
        spool = self._scan.spool
        keys = spool.pop(block.keys).shifted(self._starts[block.piece, block.block])
        read = spool.pop(block.rows)
        kept = read.kept if self._plan.kept else {}  # A federated party's ids have done their work.
        batch = self._encoder.encode(replace(read, number=keys.position, kept=kept))
        hashes = row_hashes(batch, keys.position)
        if not self._plan.split or block.dataset != "train":
            self._hash_sums[block.dataset].append(int(hashes.sum()))
            return [(block.dataset, batch)]
        division = self._splitter.divide(self._encoded(keys))
        self._tally.add(keys, division)
        parts = {}
        for dataset, rows in division.rows.items():
            self._hash_sums[dataset].append(int(hashes[rows].sum()))
            parts[dataset] = (batch if self._plan.is_held_out(dataset) else replace(batch, kept={}))[rows]
        parts["train"] = replace(parts["train"], fold=division.fold, learners=division.learners)
        return list(parts.items())

    def hash_sum(self, dataset: str) -> int:
        """The sum of the hashes of this rank's rows, once all blocks are done."""
        return sum(self._hash_sums[dataset])

    def outcome(self) -> SplitOutcome:
        """What the split has done on all ranks, once all blocks are done."""
        return self._tally.outcome(self._scan.converter.time_kind) if self._plan.split else SplitOutcome()

    def _encoded(self, keys: SplitKeys) -> SplitKeys:
        return replace(keys, label=self._encoder.labels(keys.label))
