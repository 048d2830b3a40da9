"""`spec.train`: load a share, take up the journal, boost, score, and hand in the model."""

import logging
from typing import Any

import numpy as np
import xgboost

from xgbjob_api.reasons import Reason
from xgbjob_api.spec import JobSpec
from xgbjob_worker import data
from xgbjob_worker.boosting import one_rank
from xgbjob_worker.boosting.model import export
from xgbjob_worker.boosting.model.metadata import ATTRIBUTE, TrainingMetadata
from xgbjob_worker.boosting.model.model_json import ModelJson, concatenate
from xgbjob_worker.boosting.params import applicability, constraints, train_params
from xgbjob_worker.boosting.scoring.scorer import ModelScorer, RoundScorer
from xgbjob_worker.boosting.training.matrices import Builder, realign
from xgbjob_worker.boosting.training.migration import (
    Migration,
    StaleCheckpointsError,
    former_fingerprint,
    former_inputs,
)
from xgbjob_worker.boosting.training.replay import ReplayedBooster, boost, checkpoint
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.early_stopping import EarlyStopper
from xgbjob_worker.errors import JobError
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.kinds.train.initial_model import read_initial_model
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import Activity, LoadResult, TaskResult
from xgbjob_worker.rank.collective import on_any_rank
from xgbjob_worker.rank.device import device_of
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.task import RankContext, Task

log = logging.getLogger(__name__)


class Train(Task):
    _share: data.Shard
    _params: dict[str, Any]
    _provenance: TrainingMetadata
    _by_columns = False
    """Whether ranks divide the columns, and not the rows."""
    _private = False
    """Whether a rank's rows and labels must not reach another."""

    def __init__(self, spec: JobSpec, context: RankContext) -> None:
        super().__init__(spec, context)
        assert spec.train
        self._train = spec.train
        self._training_params = train_params.prepare_params(spec)
        self._threads = self._training_params.threads or context.threads
        self._initial: xgboost.Booster | None = None
        self._matrices: dict[str, xgboost.DMatrix] = {}
        self._booster_state: ReplayedBooster | None = None

    @property
    def round(self) -> int:
        return len(self._booster_state.history) if self._booster_state else 0

    def rounds_since(self, start: int) -> Segment | None:
        return self._booster_state.since(start) if self._booster_state and self.round > start else None

    def load(self, peers: Peers) -> LoadResult:
        self._matrices = {}
        if hasattr(self, "_share"):
            self._share.close()
        if peers.world > 1 and not self._by_columns and one_rank.cause(self._training_params.objective):
            return one_rank.load(peers, self._training_params.objective, self._load)
        return self._load(peers)

    def _load(self, peers: Peers) -> LoadResult:
        location = self._train.initial_model
        initial = read_initial_model(location, self._training_params, peers) if location else None
        if initial:
            self._training_params = train_params.prepare_params(self.spec, initial.params)
        training_params = self._training_params
        classes = initial.num_class if initial else int(training_params.params.get("num_class", 0))
        self._share = share = self._read(peers, initial.schema if initial else None, classes)
        applicability.check_queries(share, training_params.objective, training_params.params["eval_metric"])
        params = constraints.by_position(training_params.params, share.schema)
        if training_params.objective.startswith("multi:"):
            params.setdefault("num_class", classes or len(share.schema.classes or ()))
        self._provenance = TrainingMetadata.of(share.schema, params)
        self._params = params | train_params.RUNTIME | self._place
        if initial:
            self._initial = initial.booster
            self._initial.set_param(self._place)
        return LoadResult(
            fingerprint=self._fingerprint(params, initial.sha256 if initial else None),
            ranks=share.ranks,
            rows=share.rows,
            own_rows=share.own_rows.get("train", 0),
            watched=training_params.watched,
            positive_class=share.schema.positive_class(training_params.objective),
            warnings=training_params.warnings
            + share.warnings
            + export.compatibility_warnings(share.schema)
            + self.context.device.warnings,
        )

    @property
    def _place(self) -> dict[str, Any]:
        return {"device": self.context.device.name, "nthread": self._threads}

    def _fingerprint(self, params: dict[str, Any], initial: str | None) -> Fingerprint:
        """It leaves out workers, resources, rounds, policy and `parameters.RUNTIME`."""
        params, schema = {name: v for name, v in params.items() if name != "verbosity"}, self._share.schema
        parts = {
            "rows": self._rows(),
            "columns": [[(f.name, f.categories) for f in schema.features], schema.width, schema.classes],
            "parameters": params,
            "initial model": initial,
        }
        return Fingerprint.of(parts, former_fingerprint(self._former_inputs(), initial, params, schema.width))

    def _read(self, peers: Peers, schema: data.Schema | None, classes: int) -> data.Shard:
        return data.load(
            self.spec.data,
            peers,
            self.context.scratch,
            objective=self._training_params.objective,
            threads=self._threads,
            schema=schema,
            num_class=classes,
            scratch_limit=self.scratch_limit,
        )

    def _rows(self) -> Any:
        """What stands for the rows in the fingerprint."""
        return self._share.digest

    def _former_inputs(self) -> dict[str, Any]:
        return former_inputs(self.spec.data, self._share)

    def run(self, group: ProcessGroup) -> TaskResult:
        group.progress.activity = Activity.BUILDING
        stopper = EarlyStopper(self._train.early_stopping, self._training_params.watched)
        with group.communicating():
            booster_state = self._resume(group, stopper)
            self._build_matrices(group)
            if booster_state.rebinned:
                self._realign(booster_state)
            scorer = RoundScorer(
                self._params, self._matrices, by_columns=self._by_columns, private=self._private
            )
            booster_state.start(self._params, self._matrices, scorer)
            group.progress.device = device_of(booster_state.booster)
            boost(booster_state, self._matrices, group, stopper, self._train.rounds, self.spec.checkpoint)
            stopper.require_a_best()
            group.progress.activity = Activity.SCORING
            saved = self._export(booster_state, stopper)
            model = xgboost.Booster(self._place, model_file=bytearray(saved))
            metrics = self._score(model, booster_state, stopper.best)
        return self._hand_in(group, saved, self._outcome(model, stopper, metrics))

    def _hand_in(self, group: ProcessGroup, model: bytes, outcome: TaskResult) -> TaskResult:
        if group.rank:
            return TaskResult()
        group.submit_model(model)
        return outcome

    def _outcome(
        self, model: xgboost.Booster, stopper: EarlyStopper, metrics: dict[str, float]
    ) -> TaskResult:
        assert self._booster_state
        history = self._booster_state.history[: stopper.seen]
        return TaskResult(
            metrics=metrics,
            round=stopper.seen,
            best_iteration=model.best_iteration if stopper.rule else None,
            data_schema=self._share.schema.document(),
            details={
                "params": self._training_params.params | train_params.RUNTIME,
                "bestRound": stopper.best if stopper.rule else None,
                "history": {key: [metrics[key] for metrics in history] for key in history[0]},
                "featureImportance": export.feature_importance(model),
                "files": [file.document() for file in self._share.files],
            },
        )

    def _resume(self, group: ProcessGroup, stopper: EarlyStopper) -> ReplayedBooster:
        """Survivors too start from the journal: one path for all ranks is the one that cannot diverge."""
        segments, former = group.journal()
        if former:
            segments = self._take_over(group, segments)
        self._booster_state = booster_state = ReplayedBooster(
            segments, appends=not self._training_params.drops_trees, ranks=group.size
        )
        for metrics in booster_state.history[: self._train.rounds]:
            if not stopper.stopped:
                stopper.record(metrics)
        if self._training_params.drops_trees and stopper.seen < self.round:
            raise JobError(
                Reason.INVALID_PARAMETER,
                f"This job would end at round {stopper.seen}, but its checkpoints hold {self.round} rounds. "
                "With dropout, later rounds reweigh earlier trees, so they cannot be cut off. "
                "Raise train.rounds or train.earlyStopping.rounds, or give the job another name.",
            )
        if group.logs_rounds and self.round:
            log.info("Resuming after round %d", self.round)
        group.progress.round, group.progress.metrics = (
            self.round,
            booster_state.history[-1] if self.round else {},
        )
        return booster_state

    def _take_over(self, group: ProcessGroup, segments: list[Segment]) -> list[Segment]:
        """Puts the rounds of release 0.1.0 into the journal, unless they are not this job's."""
        training_params = self._training_params
        try:
            if not self._by_columns:
                segments = Migration(
                    self._share,
                    self.context.device,
                    self._params,
                    self._initial,
                    self._private,
                    training_params.drops_trees,
                ).migrate(segments)
        except StaleCheckpointsError as cause:
            group.decline_journal(str(cause))
            return []
        for segment in segments:
            checkpoint(segment, group)
        return segments

    def _realign(self, booster_state: ReplayedBooster) -> None:
        """On other bins, earlier trees would send some rows the wrong way, and later ones would fit that."""
        grown, device = booster_state.since(0).model, self.context.device
        earlier = [self._initial.save_raw("json")] if self._initial else []
        trees = xgboost.Booster(self._place, model_file=bytearray(grown))
        model = xgboost.Booster(self._place, model_file=concatenate([*earlier, grown]).encode())
        for dataset, matrix in self._matrices.items():
            if margins := [device.margins(model, batch.features) for batch in self._share.batches(dataset)]:
                realign(matrix, trees, np.concatenate(margins))

    def _build_matrices(self, group: ProcessGroup) -> None:
        """The bins come from a sketch of all ranks' rows, so if one rank must build, all do."""
        if on_any_rank(not self._matrices):
            self._matrices = {}
            external = self.spec.data.external_memory
            builder = Builder(
                self._share,
                self.context,
                self._params,
                external=external,
                initial=self._initial,
                check=group.check,
            )
            self._matrices = builder.build()

    def _trees(self, booster_state: ReplayedBooster, rounds: int) -> ModelJson:
        earlier = [self._initial.save_raw("json")] if self._initial else []
        return concatenate([*earlier, booster_state.first(rounds)])

    def _export(self, booster_state: ReplayedBooster, stopper: EarlyStopper) -> bytes:
        text = self._trees(booster_state, stopper.best)
        attributes = {ATTRIBUTE: self._provenance.encode()}
        if stopper.rule and stopper.key:
            rounds = len(text.forest["iteration_indptr"]) - 1
            score = booster_state.history[stopper.best - 1][stopper.key]
            attributes |= {"best_iteration": str(rounds - 1), "best_score": str(score)}
        return export.export_model(text, self._share.schema, attributes)

    def _score(self, model: xgboost.Booster, booster_state: ReplayedBooster, best: int) -> dict[str, float]:
        """Held-out rows are scored raw, since their values may lie beyond the training rows' bins."""
        names, known = self._params["eval_metric"], booster_state.history[best - 1]
        scorer = ModelScorer(model, self.context.device, self._params, private=self._private)
        metrics = {key: value for key, value in known.items() if key.startswith("train-")}
        if self._training_params.drops_trees and names:  # Later rounds have reweighed the trees since.
            metrics |= scorer.score("train", self._share.batches("train"), names)
        for dataset in ("validation", "test"):
            if dataset in self._share.rows:
                metrics |= scorer.score(dataset, self._share.batches(dataset), names)
        return metrics
