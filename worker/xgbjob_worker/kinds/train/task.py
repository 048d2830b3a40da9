"""A rank's work for `spec.train`: load a shard of the rows, and train on it with the other ranks."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from xgbjob_api.sizing import Workload
from xgbjob_api.spec import JobSpec
from xgbjob_worker import data
from xgbjob_worker.boosting.model.reading import TrainedModel, is_first_of_its_line
from xgbjob_worker.boosting.params.objectives import why_single_rank
from xgbjob_worker.boosting.params.train_params import TrainingParams, prepare_params
from xgbjob_worker.boosting.training.choice import booster_for, why_sketch_and_replay
from xgbjob_worker.boosting.training.final_model import FinalModel, RowSplitFinalModel
from xgbjob_worker.boosting.training.former_fingerprint import former_inputs
from xgbjob_worker.boosting.training.loop import TrainingLoop, TrainingMethod, submit
from xgbjob_worker.boosting.training.migration import CheckpointMigration
from xgbjob_worker.boosting.training.paging import require_pageable
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.boosting.workload import Work
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.kinds.train import headroom
from xgbjob_worker.kinds.train.champion import Challenger
from xgbjob_worker.kinds.train.initial_model import read_initial_model
from xgbjob_worker.kinds.train.single_rank import load_on_rank_zero
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import LoadResult, TaskResult
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.task import RankContext, Task
from xgbjob_worker.rank.tracker_view import TrackerView

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Rows:
    """A rank's shard in some place, and what it was read with."""

    rank: int
    world: int
    shard: data.Shard
    params: TrainingParams
    initial: TrainedModel | None
    plan: data.LoadPlan


class TrainTask(Task):
    """Trains a model on rows that are divided among the ranks."""

    keeps_rows = True

    def __init__(self, spec: JobSpec, context: RankContext) -> None:
        super().__init__(spec, context)
        assert spec.train
        self._train = spec.train
        self._params = prepare_params(spec)
        self._loop = TrainingLoop(spec)
        self._setup: TrainingSetup | None = None
        self._method: TrainingMethod | None = None
        self._preloaded: _Rows | None = None
        self._plan: data.LoadPlan | None = None

    def load(self, peers: Peers) -> LoadResult:
        if self._setup:
            self._setup.shard.close()
            self._setup.matrices.clear()
            self._setup = self._method = None
            self._loop.release()
        if self._preloaded and (self._preloaded.rank, self._preloaded.world) != (peers.rank, peers.world):
            self.drop_preloaded()
        if peers.world > 1 and (cause := why_single_rank(self._params.objective)):
            return load_on_rank_zero(peers, cause, self._load)
        return self._load(peers)

    def preload(self, peers: Peers) -> None:
        """Reads with half of the threads, and with the memory and scratch that training leaves."""
        if cause := why_single_rank(self._params.objective):
            raise headroom.NoRoomError(cause)
        threads = self._params.threads or self.context.threads
        rows = self._read(
            peers,
            max(1, threads // 2),
            headroom.free_scratch(self.context.scratch, self.scratch_limit),
            lambda workload: headroom.require_memory(self._memory, workload, peers.world),
        )
        self._preloaded = replace(rows, shard=replace(rows.shard, threads=threads))

    def drop_preloaded(self) -> None:
        if self._preloaded:
            self._preloaded.shard.close()
            self._preloaded = None

    def prepare(self, tracker: TrackerView) -> None:
        if self._method:
            self._method.booster.prepare(tracker)

    def run(self, group: ProcessGroup) -> TaskResult:
        assert self._method
        model, result = self._loop.run(group, self._method)
        return submit(group, model, result)

    @property
    def round(self) -> int:
        return self._loop.round

    def rounds_since(self, start: int) -> Segment | None:
        return self._loop.rounds_since(start)

    def rounds_when_stuck(self, start: int) -> Segment | None:
        """On CPUs a stuck rank has deadlocked, so nothing changes its booster any more."""
        return self._loop.spare.since(start) if self.context.device.is_gpu else self.rounds_since(start)

    def save_for_restart(self) -> None:
        if self._method:
            self._method.booster.save_margins(headroom.free_scratch(self.context.scratch, self.scratch_limit))

    @property
    def _memory(self) -> float:
        """This rank's part of its worker's memory. 0 if that is not known."""
        return self.context.steps.room.memory / self.spec.resources.ranks

    def _load(self, peers: Peers) -> LoadResult:
        self._setup = setup = self._set_up(peers)
        if cause := self._why_layout_bound(setup):
            log.info("A loss will replay all trees, and other workers may grow other trees: %s", cause)
        return self._take_up(setup).replace(layout_bound=cause)

    def _why_layout_bound(self, setup: TrainingSetup) -> str | None:
        return why_sketch_and_replay(setup)

    def _take_up(self, setup: TrainingSetup) -> LoadResult:
        """Gets ready to train on the rows that have just been loaded."""
        booster = booster_for(setup)
        self._loop.pass_on(booster)
        self._method = TrainingMethod(
            setup, booster, self._contending(RowSplitFinalModel(setup, booster)), CheckpointMigration(setup)
        )
        return setup.load_result(setup.shard.digest, former_inputs(self.spec.data, setup.shard))

    def _contending(self, final_model: RowSplitFinalModel) -> FinalModel:
        """With `spec.promote`, has the champion scored after the job's own model."""
        if not self.spec.promote:
            return final_model
        assert self._plan
        return Challenger(final_model, final_model.setup, self._plan, self.scratch_limit)

    def _set_up(self, peers: Peers) -> TrainingSetup:
        """Takes the rows that were preloaded, or else reads them."""
        rows, self._preloaded = self._preloaded, None
        rows = rows or self._read(
            peers,
            self._params.threads or self.context.threads,
            self.scratch_limit,
            lambda workload: self.context.steps.expect(workload, peers.world, rough=True),
        )
        self._plan = rows.plan
        return TrainingSetup.of(self.spec, self.context, rows.shard, rows.params, rows.initial)

    def _read(
        self, peers: Peers, threads: int, scratch_limit: int | None, on_plan: Callable[[Workload], None]
    ) -> _Rows:
        """Reads the initial model, if there is one, and then this rank's rows in that model's columns."""
        params, initial = self._params, None
        if is_first_of_its_line(self.spec, peers):
            note = "No model has been promoted to train.initialModel yet, so this job starts from none."
            params = replace(params, warnings=[*params.warnings, note])
        elif self._train.initial_model:
            initial = read_initial_model(self._train.initial_model, params, peers)
            params = prepare_params(self.spec, initial.params)
        work = Work(self.spec, threads, params, initial)
        plans = []

        def check(plan: data.LoadPlan) -> None:
            plans.append(plan)
            require_pageable(self.spec, params, self.context.device, plan)
            on_plan(work.on_files(plan))

        shard = data.load(
            self.spec.data,
            peers,
            self.context.scratch,
            objective=params.objective,
            threads=work.threads,
            schema=initial.schema if initial else None,
            num_class=initial.num_class if initial else params.num_class,
            scratch_limit=scratch_limit,
            on_plan=check,
            left=self.context.left,
            keep=self.spec.report.columns if self.spec.report else (),
        )
        return _Rows(peers.rank, peers.world, shard, params, initial, plans[0])
