"""Describes a job's work to `xgbjob_api.sizing`, which estimates its memory."""

from dataclasses import dataclass

from xgbjob_api.protocol.report import split_metric
from xgbjob_api.sizing import FILE_SHARE, Table, Workload
from xgbjob_api.spec import JobSpec
from xgbjob_worker import data
from xgbjob_worker.boosting.model.reading import TrainedModel
from xgbjob_worker.boosting.params.objectives import weighs_rows_out, why_single_rank
from xgbjob_worker.boosting.params.train_params import TrainingParams
from xgbjob_worker.metrics import BY_QUERY, metric_family

EARLY_STOPPING_ROUNDS = 2000
"""How far a job with early stopping is taken to get, where `train.rounds` allows more."""


@dataclass(frozen=True)
class Work:
    """What a job does with its rows. It trains by the `chosen` parameters, or else applies the `model`."""

    spec: JobSpec
    threads: int
    chosen: TrainingParams | None = None
    model: TrainedModel | None = None

    @property
    def max_bin(self) -> int:
        return int(self._number("max_bin", 256))

    def on_files(self, plan: data.LoadPlan) -> Workload:
        """The workload as far as it is known before loading."""
        return self.on_table(data.table_of_files(plan, self.max_bin))

    def on_shard(self, shard: data.Shard) -> Workload:
        """The workload of a job all of whose ranks have a shard like this one."""
        rows = {dataset: own * shard.ranks for dataset, own in shard.own_rows.items()}
        return self.on_table(data.table_of_shard(shard, rows, self.max_bin), shard.schema)

    def on_table(self, table: Table, schema: data.Schema | None = None) -> Workload:
        model, chosen = self.model, self.chosen
        workload = Workload(
            table=table,
            model_bytes=int(model.size / FILE_SHARE) if model else 0,
            outputs=max(1, model.num_class if model else 1),
            sorts_scores=self.spec.evaluate is not None,
            tracked=self.spec.tracking is not None,
            threads=self.threads,
            gpus=self.spec.resources.gpu,
        )
        if chosen is None:
            return workload
        params, objective = chosen.params, chosen.objective
        outputs = str(params.get("quantile_alpha", "")).count(",") + 1
        if objective.startswith("multi:"):
            outputs = chosen.num_class or len((schema and schema.classes) or ()) or 2
        hessian = 0.25 if "logi" in objective else 0.5 if objective.startswith("multi:") else 1
        return workload.replace(
            rounds=rounds_to_grow(self.spec, 0),
            outputs=max(workload.outputs, outputs),
            vector_leaves=params.get("multi_strategy") == "multi_output_tree",
            parallel_trees=int(self._number("num_parallel_tree", 1)),
            max_depth=int(self._number("max_depth", 6)),
            max_leaves=int(self._number("max_leaves", 0)),
            leaf_rows=max(1, self._number("min_child_weight", 1) / hessian)
            / max(0.01, self._number("subsample", 1)),
            binned=chosen.bins_once,
            external_memory=self.spec.data.external_memory,
            sorts_scores=any(metric_family(metric) in BY_QUERY for metric in chosen.metrics),
            single_rank=why_single_rank(objective) is not None,
            folds=self.spec.data.folds,
            folds_apart=bool(workload.gpus) or not (weighs_rows_out(objective) and chosen.bins_once),
            binnings=self._binnings,
            compared_rows=self._compared_rows(table, chosen.compared) if chosen.compared else 0,
        )

    def _compared_rows(self, table: Table, metric: str) -> int:
        """Those of the files that hold the metric's data set."""
        split, dataset = self.spec.data.split, split_metric(metric)[0]
        of_train = [name for name in table.rows if name == "train" or getattr(split, name, False)]
        return sum(table.rows.get(name, 0) for name in (of_train if dataset in of_train else [dataset]))

    @property
    def _binnings(self) -> int:
        varied = (self.spec.tune.space or {}).get("max_bin") if self.spec.tune else None
        return len({str(value) for value in [self.max_bin, *((varied and varied.values) or ())]})

    def _number(self, name: str, default: float) -> float:
        return float(self.chosen.params.get(name, default)) if self.chosen else default


def rounds_to_grow(spec: JobSpec, done: int) -> int:
    """The rounds that a job is expected to add to those that are done."""
    assert spec.train
    likely = max(EARLY_STOPPING_ROUNDS, 2 * done) if spec.train.early_stopping else spec.train.rounds
    return max(0, min(spec.train.rounds, likely) - done)
