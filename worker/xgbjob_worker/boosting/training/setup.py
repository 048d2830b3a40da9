"""What a rank trains with once it has loaded its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import xgboost
from numpy.typing import NDArray

from xgbjob_api.sizing import Workload
from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting.findings import check_kept
from xgbjob_worker.boosting.model import export
from xgbjob_worker.boosting.model.metadata import TrainingMetadata
from xgbjob_worker.boosting.model.reading import TrainedModel
from xgbjob_worker.boosting.offset import base_margins
from xgbjob_worker.boosting.params import applicability, constraints
from xgbjob_worker.boosting.params.train_params import TrainingParams
from xgbjob_worker.boosting.training.former_fingerprint import former_fingerprint
from xgbjob_worker.boosting.training.matrix_cache import MatrixCache
from xgbjob_worker.boosting.workload import Work
from xgbjob_worker.data import Shard
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.metrics import without_own_metrics
from xgbjob_worker.protocol import LoadResult
from xgbjob_worker.rank.task import RankContext


@dataclass(frozen=True)
class TrainingSetup:
    """A rank's rows, parameters and initial model. It holds until the rank loads again."""

    spec: JobSpec
    context: RankContext
    shard: Shard
    chosen: TrainingParams
    """The parameters as the user chose them."""
    model_params: dict[str, Any]
    """The same, completed from the rows: constraints by position, and the number of classes."""
    metadata: TrainingMetadata
    initial: TrainedModel | None
    private: bool = False
    """Whether this rank's rows and labels must not reach another."""
    is_trial: bool = False
    """Whether only its validation metrics count. It then scores no training rows, and stores no margins."""
    fold: int | None = None
    """The fold whose rows `shard` has, if it has only one's."""
    matrices: MatrixCache = field(default_factory=MatrixCache)

    @classmethod
    def of(
        cls,
        spec: JobSpec,
        context: RankContext,
        shard: Shard,
        chosen: TrainingParams,
        initial: TrainedModel | None = None,
    ) -> Self:
        """Checks the parameters against the rows, and completes them."""
        applicability.check_queries(shard, chosen.objective, [*chosen.metrics, *chosen.compared_metric])
        check_kept(spec, shard, chosen.objective)
        params = constraints.by_position(chosen.params, shard.schema) | chosen.metric_settings
        if chosen.objective.startswith("multi:"):
            inherited = initial.num_class if initial else 0
            params.setdefault("num_class", inherited or len(shard.schema.classes or ()))
        metadata = TrainingMetadata.of(shard.schema, params)
        setup = cls(spec, context, shard, chosen, params, metadata, initial)
        if initial:
            initial.booster.set_param(setup.device_params)
        context.steps.expect(setup.workload, shard.ranks)
        return setup

    @cached_property
    def workload(self) -> Workload:
        return Work(self.spec, self.threads, self.chosen, self.initial).on_shard(self.shard)

    @property
    def binning(self) -> str:
        """Names the rows and the bins of its matrices. Setups that agree in it can share theirs."""
        return f"{self.chosen.max_bin}" + ("" if self.fold is None else f"-fold-{self.fold}")

    @property
    def threads(self) -> int:
        return self.chosen.threads or self.context.threads

    @property
    def device_params(self) -> dict[str, Any]:
        """The parameters that say where a booster computes."""
        return {"device": self.context.device.name, "nthread": self.threads}

    @property
    def booster_params(self) -> dict[str, Any]:
        """The job's parameters, for a booster on this rank."""
        return self.model_params | self.device_params

    @property
    def unscored_params(self) -> dict[str, Any]:
        """The same, for a booster that computes no metric."""
        return without_own_metrics(self.booster_params) | {"eval_metric": []}

    def margins(
        self, booster: xgboost.Booster, dataset: str, before: Sequence[NDArray[np.float32]] | None = None
    ) -> list[NDArray[np.float32]]:
        """Each batch's margins by its raw values, from `before` or else from the intercept and offset."""
        return [
            self.context.device.margins(
                booster, batch.features, before[index] if before else base_margins(booster, batch)
            )
            for index, batch in enumerate(self.shard.batches(dataset))
        ]

    def initial_margins(self, dataset: str) -> list[NDArray[np.float32]] | None:
        """The initial model's margins, if there is one."""
        return self.margins(self.initial.booster, dataset) if self.initial else None

    def load_result(self, rows: Any, former_inputs: Mapping[str, Any]) -> LoadResult:
        """Describes this setup to the tracker.

        `rows` stands for the rows in the fingerprint, as `former_inputs` did in that of release 0.1.0.
        """
        shard, chosen = self.shard, self.chosen
        return LoadResult(
            fingerprint=self._fingerprint(rows, former_inputs),
            ranks=shard.ranks,
            rows=shard.rows,
            own_rows=shard.own_rows.get("train", 0),
            watched=chosen.watched,
            positive_class=shard.schema.positive_class(chosen.objective),
            warnings=chosen.warnings
            + self._threshold_warnings()
            + shard.warnings
            + export.compatibility_warnings(shard.schema)
            + self.context.device.warnings,
        )

    def _threshold_warnings(self) -> list[str]:
        former = TrainingMetadata.read(self.initial.booster) if self.initial else None
        if former is None or former.threshold is None or self.chosen.threshold is not None:
            return []
        return [
            f"The threshold of train.initialModel, {former.threshold:.6g}, is not kept, since more trees "
            "move the scores: set train.threshold."
        ]

    def _fingerprint(self, rows: Any, former_inputs: Mapping[str, Any]) -> Fingerprint:
        """Digests what decides the model, but not workers, resources, rounds or policy."""
        params = {name: value for name, value in self.model_params.items() if name != "verbosity"}
        schema, initial = self.shard.schema, self.initial.sha256 if self.initial else None
        parts = {
            "rows": rows,
            "columns": [[(f.name, f.categories) for f in schema.features], schema.width, schema.classes],
            "parameters": params,
            "initial model": initial,
        }
        return Fingerprint.of(parts, former_fingerprint(former_inputs, initial, params, schema.width))
