"""A party's work for `spec.federated`: load its own rows, and train on them with the other parties."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from xgbjob_api.protocol.launch import Assignment
from xgbjob_worker.boosting.params.errors import invalid
from xgbjob_worker.boosting.params.train_params import prepare_params
from xgbjob_worker.boosting.training.loop import TrainingLoop, TrainingMethod, submit
from xgbjob_worker.boosting.training.paging import require_pageable
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.boosting.workload import Work
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.data import Loader, LoadPlan, Shard
from xgbjob_worker.kinds.federated import shards
from xgbjob_worker.kinds.federated.comparison import Comparison
from xgbjob_worker.kinds.federated.horizontal import HorizontalSplit
from xgbjob_worker.kinds.federated.output_copy import OutputCopy
from xgbjob_worker.kinds.federated.vertical import VerticalSplit
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import LoadResult, TaskResult
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.task import RankContext, Task

log = logging.getLogger(__name__)


class DataSplit(Protocol):
    """What differs between the two values of `federated.split`."""

    def read(self, plan: LoadPlan, loader: Callable[[LoadPlan], Loader], parties: Comparison) -> Shard:
        """Reads this party's rows, and checks them against the others'."""

    def method(self, setup: TrainingSetup, parties: Comparison) -> TrainingMethod:
        """Composes the parts that train on the rows that `read` gave."""


class PartyTraining(Task):
    """Trains one model with the other parties, none of which sees this one's rows."""

    _method: TrainingMethod
    _loaded: LoadResult

    def __init__(self, assignment: Assignment, index: int, context: RankContext) -> None:
        assert assignment.spec.federated
        super().__init__(assignment.spec.of_worker(index), context)
        self._federated, self._index = assignment.spec.federated, index
        self._data = self._federated.data_of(index, assignment.spec.data)
        self._params = prepare_params(self.spec)
        self._split: DataSplit = (
            VerticalSplit(self._federated, self._data, self._params)
            if self._federated.vertical
            else HorizontalSplit(self._params)
        )
        self._loop = TrainingLoop(self.spec)
        self._copy = OutputCopy(assignment.replace(spec=self.spec))
        self._shard: Shard | None = None

    def load(self, peers: Peers) -> LoadResult:
        self._copy.claim(None)
        if self._shard:
            self._shard.close()
        federated = self._federated
        parties = Comparison(peers, federated.names, federated.order[0])
        self._shard = shard = self._read(parties)
        inputs = {
            "split": federated.split,
            "parties": parties.gather("content", shards.content_digest(shard)),
        }
        # Locations and warnings are the party's own, so they stay out of what all parties' results share.
        common = replace(shard, ranks=peers.world, files=[], warnings=[])
        setup = TrainingSetup.of(self.spec, self.context, common, self._params)
        loaded = setup.load_result(inputs, inputs)
        self._loaded = loaded.replace(warnings=loaded.warnings + shard.warnings)
        self._copy.claim(loaded.fingerprint)
        for warning in shard.warnings:
            log.warning("%s", warning)
        self._method = replace(self._split.method(setup, parties), on_declined=self._disown_former_copy)
        party = federated.parties[self._index]
        told = [] if party.external else [f"party {party.name}: {warning}" for warning in shard.warnings]
        return loaded.replace(warnings=loaded.warnings + told)

    def run(self, group: ProcessGroup) -> TaskResult:
        model, result = self._loop.run(group, self._method)
        # The copy is written first, so that a job that has succeeded has all of them.
        self._copy.write(self._loaded, model, result)
        return submit(group, model, result)

    @property
    def round(self) -> int:
        return self._loop.round

    def rounds_since(self, start: int) -> Segment | None:
        return self._loop.rounds_since(start)

    def _read(self, parties: Comparison) -> Shard:
        """Reads this party's rows, once all parties are known to have the same device and data sets."""
        federated, params = self._federated, self._params
        labelled = not federated.vertical or self._index == federated.order[0]
        plan = shards.make_plan(self._data, params.objective, params.num_class, labelled=labelled)
        parties.require_same(
            "device",
            "a GPU" if self.context.device.is_gpu else "CPUs",
            lambda its, usual, other: f"trains on {its}, and {other} on {usual}: XGBoost cannot mix the two",
        )
        parties.require_same(
            "datasets",
            " and ".join(plan.datasets),
            lambda its, usual, other: f"has {its} rows, and {other} has {usual} rows: all need the same sets",
        )
        if self.spec.train and self.spec.train.early_stopping and not self._data.has_validation:
            raise invalid("train.earlyStopping needs validation rows, and no party has any")
        return self._split.read(plan, self._loader, parties)

    def _loader(self, plan: LoadPlan) -> Loader:
        require_pageable(self.spec, self._params, self.context.device, plan)
        threads = self._params.threads or self.context.threads
        self.context.steps.expect(Work(self.spec, threads, self._params).on_files(plan), 1)
        return Loader(plan, self.context.scratch, self.scratch_limit, threads)

    def _disown_former_copy(self) -> None:
        """Fails if the party's output holds a copy from the declined rounds, which is another job's."""
        self._copy.claim(self._loaded.fingerprint.replace(former=None))
