"""Vertical federated training: each party holds its own columns of the same rows, and one holds the label.

XGBoost numbers the label holder's columns first, but the finished model follows the order of `parties`. So
constraints are renumbered before training, and the trees' splits after it.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost

from xgbjob_api.spec import Federated, PartyData
from xgbjob_worker.boosting.meta_info import MetaInfo
from xgbjob_worker.boosting.model.export import feature_types
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.params.constraints import INTERACTION, MONOTONE
from xgbjob_worker.boosting.params.errors import invalid
from xgbjob_worker.boosting.params.train_params import TrainingParams
from xgbjob_worker.boosting.training.final_model import ScoredModel
from xgbjob_worker.boosting.training.loop import TrainingMethod
from xgbjob_worker.boosting.training.matrices import Matrices
from xgbjob_worker.boosting.training.replay import SketchAndReplay
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.data import Loader, LoadPlan, Schema, Shard
from xgbjob_worker.kinds.federated import shards
from xgbjob_worker.kinds.federated.comparison import Comparison
from xgbjob_worker.metrics import OWN_METRICS, SINGLE_PROCESS_ONLY, metric_family, parse_metrics
from xgbjob_worker.rank.process_group import ProcessGroup

_BY_COLUMNS: dict[str, Any] = {"data_split_mode": 1}


class VerticalSplit:
    """Reads a party's own columns, and trains a model of all parties' columns."""

    _own_types: list[str] | None
    _positions: list[int]
    """For each column as XGBoost numbers it, its position in the finished model."""

    def __init__(self, federated: Federated, data: PartyData, params: TrainingParams) -> None:
        if params.threshold is not None:
            raise invalid("A vertical job takes no train.threshold: remove it, and set predict.threshold")
        if own := [metric for metric in params.metrics if metric in OWN_METRICS]:
            raise invalid(f"A vertical job has only XGBoost's metrics, and {own[0]} is none: remove it")
        self._federated, self._data, self._metrics = federated, data, params.metrics

    def read(self, plan: LoadPlan, loader: Callable[[LoadPlan], Loader], parties: Comparison) -> Shard:
        """Returns a shard of this party's columns, whose schema is that of all parties' side by side."""
        if unfit := SINGLE_PROCESS_ONLY.intersection(map(metric_family, self._metrics)):
            raise invalid(f"XGBoost cannot compute {min(unfit)} in a vertical job: set params.eval_metric")
        shard = shards.vertical(
            loader(plan),
            plan,
            parties,
            aligned=bool(self._federated.rows_aligned),
            external_memory=bool(self._data.external_memory),
        )
        self._own_types = feature_types(shard.schema)
        told = parties.gather("schema", shard.schema.replace(columns=None).document())
        schemas, order = list(map(Schema.model_validate, told)), self._federated.order
        bounds = np.cumsum([0, *(len(schema.features) for schema in schemas)])
        self._positions = [column for index in order for column in range(bounds[index], bounds[index + 1])]
        return replace(shard, schema=shards.joined_schema(schemas, self._federated.names, order[0]))

    def method(self, setup: TrainingSetup, parties: Comparison) -> TrainingMethod:
        setup = replace(setup, model_params=_renumber_constraints(setup.model_params, self._positions))
        builder = ColumnSplitMatrixBuilder(setup, self._own_types)
        booster = SketchAndReplay(setup, builder)
        return TrainingMethod(
            setup, booster, ColumnSplitFinalModel(builder, booster, self._positions), migration=None
        )


@dataclass
class ColumnSplitMatrixBuilder:
    """The `MatrixBuilder` of a vertical party. XGBoost takes its columns only whole and unbinned."""

    setup: TrainingSetup
    own_types: list[str] | None
    by_columns = True

    def build(self, check: Callable[[], None], sketched: Callable[[int], None]) -> Matrices:
        return {dataset: self.matrix(dataset) for dataset in self.setup.shard.rows if dataset != "test"}

    def matrix(self, dataset: str) -> xgboost.DMatrix:
        """Builds one data set's matrix with the other parties."""
        batches = list(self.setup.shard.batches(dataset))
        fields: dict[str, Any] = MetaInfo.of(batches).fields() if batches[0].label is not None else {}
        return xgboost.DMatrix(
            np.concatenate([batch.features for batch in batches]),
            feature_types=self.own_types,
            enable_categorical=True,
            nthread=self.setup.threads,
            **_BY_COLUMNS | fields,
        )


@dataclass(frozen=True)
class ColumnSplitFinalModel:
    """The `FinalModel` of a vertical party, which alone can predict no row."""

    builder: ColumnSplitMatrixBuilder
    booster: SketchAndReplay
    positions: list[int]

    def trees(self, rounds: int) -> Forest:
        positions = np.array(self.positions)

        def renumber(_: int, tree: dict[str, Any]) -> None:
            splits = tree["left_children"] != -1
            tree["split_indices"][splits] = positions[tree["split_indices"][splits]]

        model = self.booster.first(rounds)
        model.edit(range(len(model.trees)), renumber)
        return model

    def score(self, group: ProcessGroup, model: Forest, rounds: int) -> ScoredModel:
        """Has the parties walk the trees together, and the label's holder score all rows exactly."""
        setup, matrices = self.builder.setup, dict(self.booster.matrices)
        if "test" in setup.shard.rows:
            matrices["test"] = self.builder.matrix("test")
        trained = self.booster.cut(rounds)
        printed = trained.eval_set([(matrix, name) for name, matrix in matrices.items()])
        return ScoredModel(model, parse_metrics(printed))


def _renumber_constraints(params: Mapping[str, Any], positions: list[int]) -> dict[str, Any]:
    """Rewrites constraints from the finished model's positions to XGBoost's column numbers."""
    renumbered = dict(params)
    if signs := params.get(MONOTONE):
        signs = signs.strip("()").split(",")
        renumbered[MONOTONE] = f"({','.join(signs[position] for position in positions)})"
    if groups := params.get(INTERACTION):
        renumbered[INTERACTION] = json.dumps(
            [list(map(positions.index, group)) for group in json.loads(groups)]
        )
    return renumbered
