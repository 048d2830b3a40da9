"""A party's task: `Train`, with its own way to read and score, and if vertical to build and export."""

import json
import logging
import re
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost

from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import Report
from xgbjob_api.spec import PartyData
from xgbjob_worker.boosting import one_rank
from xgbjob_worker.boosting.meta_info import MetaInfo
from xgbjob_worker.boosting.model import export
from xgbjob_worker.boosting.model.metadata import TrainingMetadata
from xgbjob_worker.boosting.model.model_json import ModelJson
from xgbjob_worker.boosting.params import train_params
from xgbjob_worker.boosting.scoring.scorer import parse_metrics
from xgbjob_worker.boosting.training.replay import ReplayedBooster
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.data import Loader, Plan, Schema, Shard
from xgbjob_worker.fingerprint import Fingerprint, digest_of
from xgbjob_worker.kinds.federated import shards
from xgbjob_worker.kinds.federated.comparison import Comparison
from xgbjob_worker.kinds.train.task import Train
from xgbjob_worker.metrics import AUC_METRICS, SINGLE_PROCESS_ONLY, metric_family, ranks_all_rows
from xgbjob_worker.output.writer import OutputWriter, named_folder
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import LoadResult, TaskResult
from xgbjob_worker.rank.collective import on_any_rank
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.task import RankContext, Task
from xgbjob_worker.tracker import completion
from xgbjob_worker.tracker.timeline import Timeline

log = logging.getLogger(__name__)

_BY_COLUMNS: dict[str, Any] = {"data_split_mode": 1}
_SPLITS = re.compile(rb'("left_children":\[([^\]]*)\].*?"split_indices":\[)([^\]]*)')


def create(assignment: Assignment, index: int, context: RankContext) -> Task:
    assert assignment.spec.federated
    return (Vertical if assignment.spec.federated.vertical else Horizontal)(assignment, index, context)


class PartyTraining(Train):
    _contents: list[str]
    _loaded: LoadResult

    def __init__(self, assignment: Assignment, index: int, context: RankContext) -> None:
        assert assignment.spec.federated
        self._federated, self._index = assignment.spec.federated, index
        self._assignment = assignment.replace(spec=assignment.spec.of_worker(index))
        self._data: PartyData = self._federated.data_of(index, assignment.spec.data)
        self._notes: list[str] = []
        self._found: list[str] | None = None
        super().__init__(self._assignment.spec, context)

    @abstractmethod
    def _agree(self, plan: Plan, parties: Comparison) -> Shard:
        """Reads this party's rows, and checks them against the others'."""

    def load(self, peers: Peers) -> LoadResult:
        self._copy(None)
        self._loaded = loaded = super().load(peers)
        self._copy(loaded.fingerprint)
        party = self._federated.parties[self._index]
        for note in self._notes:
            log.warning("%s", note)
        told = [] if party.external else [f"party {party.name}: {note}" for note in self._notes]
        return loaded.replace(warnings=loaded.warnings + told)

    def _read(self, peers: Peers, schema: Schema | None, classes: int) -> Shard:
        federated = self._federated
        labelled = not federated.vertical or self._index == federated.order[0]
        plan = shards.make_plan(self._data, self._training_params.objective, classes, labelled=labelled)
        parties = Comparison(peers, federated.names, federated.order[0])
        parties.require_same(
            "device",
            "a GPU" if self.context.device.is_gpu else "CPUs",
            lambda its, usual, other: f"trains on {its}, and {other} on {usual}: XGBoost cannot mix the two",
        )
        parties.require_same(
            "datasets",
            " and ".join(shards.datasets_of(self._data)),
            lambda its, usual, other: f"has {its} rows, and {other} has {usual} rows: all need the same sets",
        )
        if self._train.early_stopping and not self._data.has_validation:
            raise train_params.invalid("train.earlyStopping needs validation rows, and no party has any")
        share = self._agree(plan, parties)
        self._contents = parties.gather("content", shards.content_digest(share))
        self._notes = share.warnings
        return replace(share, ranks=peers.world, files=[], warnings=[])

    def _loader(self, plan: Plan) -> Loader:
        return Loader(plan, self.context.scratch, self.scratch_limit, self._threads)

    def _rows(self) -> Any:
        return self._former_inputs()

    def _former_inputs(self) -> dict[str, Any]:
        return {"split": self._federated.split, "parties": self._contents}

    def _copy(self, fingerprint: Fingerprint | None) -> OutputWriter | None:
        """Where this party's own results go, once it is known that they can."""
        if (folder := named_folder(self._assignment)) is None:
            return None
        value, former = (fingerprint.value, fingerprint.former) if fingerprint else (None, None)
        output = OutputWriter(folder, self._assignment, value, former=former)
        self._found = output.claim(self._found)
        return output

    def _take_over(self, group: ProcessGroup, segments: list[Segment]) -> list[Segment]:
        """A copy that came of rounds which are declined is another job's."""
        if not (taken := super()._take_over(group, segments)):
            self._copy(self._loaded.fingerprint.replace(former=None))
        return taken

    def _hand_in(self, group: ProcessGroup, model: bytes, outcome: TaskResult) -> TaskResult:
        """The copy is written first, so that a job that has succeeded has all of them."""
        if output := self._copy(self._loaded.fingerprint):
            loaded, own = self._loaded, outcome.replace(xgboost=xgboost.__version__)
            report = Report(
                rows=loaded.rows,
                watched=loaded.watched,
                positive_class=loaded.positive_class,
                warnings=loaded.warnings + self._notes,
            )
            completion.conclude(self._assignment, output, report, Timeline(), [own], model)
        return super()._hand_in(group, model, outcome)


class Horizontal(PartyTraining):
    _private = True

    def load(self, peers: Peers) -> LoadResult:
        if cause := one_rank.cause(self._training_params.objective):
            raise train_params.invalid(f"Parties that keep their rows cannot train this objective: {cause}")
        loaded = super().load(peers)
        # All parties save the same file, so it says how rows are written only where all write them alike.
        parties = Comparison(peers, self._federated.names, 0)
        for field in ("label", "missing"):
            own = digest_of(self._provenance.model_dump(mode="json", include={field}))
            if set(parties.gather(f"provenance/{field}", own)) != {own}:
                self._provenance = self._provenance.replace(**{field: getattr(TrainingMetadata(), field)})
        return loaded

    def _agree(self, plan: Plan, parties: Comparison) -> Shard:
        for metric in self._training_params.params["eval_metric"]:
            if metric not in AUC_METRICS and ranks_all_rows(metric, grouped=plan.grouped):
                raise train_params.invalid(
                    f"{metric} ranks all parties' rows against each other, which would mean pooling their "
                    "labels: choose another params.eval_metric"
                )
        plan = shards.with_common_columns(plan, parties)
        return shards.horizontal(self._loader(plan), plan, parties)


class Vertical(PartyTraining):
    """XGBoost numbers the label holder's columns first. The finished model follows `parties`."""

    _by_columns = True
    _types: list[str] | None
    _listed: list[int]
    """For each column as XGBoost numbers it, its position in the finished model."""

    def _agree(self, plan: Plan, parties: Comparison) -> Shard:
        if unfit := SINGLE_PROCESS_ONLY.intersection(
            map(metric_family, self._training_params.params["eval_metric"])
        ):
            raise train_params.invalid(
                f"XGBoost cannot compute {min(unfit)} in a vertical job: set params.eval_metric"
            )
        share = shards.vertical(
            self._loader(plan),
            plan,
            parties,
            aligned=bool(self._federated.rows_aligned),
            external_memory=bool(self._data.external_memory),
        )
        self._types = export.feature_types(share.schema)
        told = parties.gather("schema", share.schema.replace(columns=None).document())
        schemas, order = list(map(Schema.model_validate, told)), self._federated.order
        bounds = np.cumsum([0, *(len(schema.features) for schema in schemas)])
        self._listed = [column for index in order for column in range(bounds[index], bounds[index + 1])]
        return replace(share, schema=shards.joined_schema(schemas, self._federated.names, order[0]))

    def load(self, peers: Peers) -> LoadResult:
        loaded, params = super().load(peers), self._params
        if signs := params.get("monotone_constraints"):
            signs = signs.strip("()").split(",")
            params["monotone_constraints"] = f"({','.join(signs[column] for column in self._listed)})"
        if groups := params.get("interaction_constraints"):
            groups = [list(map(self._listed.index, group)) for group in json.loads(groups)]
            params["interaction_constraints"] = json.dumps(groups)
        return loaded

    def _build_matrices(self, group: ProcessGroup) -> None:
        if on_any_rank(not self._matrices):
            self._matrices = {}
            self._matrices = {name: self._matrix(name) for name in self._share.rows if name != "test"}

    def _matrix(self, dataset: str) -> xgboost.DMatrix:
        batches = list(self._share.batches(dataset))
        fields: dict[str, Any] = MetaInfo.of(batches).fields() if batches[0].label is not None else {}
        return xgboost.DMatrix(
            np.concatenate([batch.features for batch in batches]),
            feature_types=self._types,
            enable_categorical=True,
            nthread=self._threads,
            **_BY_COLUMNS | fields,
        )

    def _trees(self, booster_state: ReplayedBooster, rounds: int) -> ModelJson:
        def renumbered(tree: re.Match[bytes]) -> bytes:
            nodes = zip(tree[2].split(b","), tree[3].split(b","), strict=True)
            columns = (
                column if left == b"-1" else b"%d" % self._listed[int(column)] for left, column in nodes
            )
            return tree[1] + b",".join(columns)

        text = super()._trees(booster_state, rounds)
        return replace(text, trees=_SPLITS.sub(renumbered, text.trees))

    def _score(self, model: xgboost.Booster, booster_state: ReplayedBooster, best: int) -> dict[str, float]:
        """The parties walk the trees together, and the label's holder scores all rows exactly."""
        matrices = self._matrices | ({"test": self._matrix("test")} if "test" in self._share.rows else {})
        saved = xgboost.Booster(dict(self._params), list(matrices.values()), booster_state.first(best))
        return parse_metrics(saved.eval_set([(matrix, name) for name, matrix in matrices.items()]))
