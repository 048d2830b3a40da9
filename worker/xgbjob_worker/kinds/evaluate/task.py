"""A rank's work for `spec.evaluate`: load a shard of `data.test`, and score the model on it."""

import numpy as np
from numpy.typing import NDArray
from xgboost.core import XGBoostError

from xgbjob_worker import data
from xgbjob_worker.boosting.findings import Subject, check_kept, report_entries
from xgbjob_worker.boosting.inference import InferenceTask
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.offset import base_margins
from xgbjob_worker.boosting.params import applicability, metric_names
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.boosting.scoring.scorer import ModelScorer
from xgbjob_worker.metrics import AT_THRESHOLD
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import LoadResult, TaskResult
from xgbjob_worker.rank.process_group import ProcessGroup


class EvaluateTask(InferenceTask):
    """Computes a trained model's metrics over the rows of all ranks."""

    keeps_rows = True
    _shard: data.Shard | None = None
    _metrics: list[str]

    def load(self, peers: Peers) -> LoadResult:
        assert self.spec.evaluate
        if self._shard:
            self._shard.close()
        model = self._open_model(self.spec.evaluate.model, peers)
        self._metrics = self._checked_metrics(self.spec.evaluate.metrics)
        applicability.check_objective(self.spec, model.objective, self._metrics)
        self._shard = shard = data.load(
            self.spec.data,
            peers,
            self.context.scratch,
            objective=model.objective,
            schema=model.schema,
            threads=self.context.threads,
            num_class=model.num_class,
            scratch_limit=self.scratch_limit,
            on_plan=lambda plan: self._expect(plan, peers.world),
            left=self.context.left,
            keep=self.spec.report.columns if self.spec.report else (),
        )
        applicability.check_queries(shard, None, self._metrics)
        check_kept(self.spec, shard, model.objective)
        return LoadResult(
            fingerprint=self._fingerprint(shard.files),
            ranks=shard.ranks,
            rows=shard.rows,
            own_rows=shard.own_rows["test"],
            watched=f"test-{self._metrics[-1]}",
            positive_class=shard.schema.positive_class(model.objective),
            warnings=shard.warnings + self.context.device.warnings,
        )

    def run(self, group: ProcessGroup) -> TaskResult:
        assert self._shard
        self._start_scoring(group)
        threshold = self._model.schema.threshold
        wanted = list(dict.fromkeys([*self._metrics, *(() if threshold is None else AT_THRESHOLD)]))
        shard, booster, params = self._shard, self._model.booster, self._model.params
        with group.communicating():
            scorer = ModelScorer(booster, self.context.device).at(threshold)
            subject = Subject(
                self.spec, group, shard, booster, lambda: Forest.of(booster), params, scorer, wanted
            )
            batches = subject.interruptible(lambda: shard.batches("test"))
            rows = HeldOut("test", batches, [self._margins(batch) for batch in batches()])
            metrics = subject.score(rows)
            findings = report_entries(subject, [rows])
        return TaskResult(metrics=metrics, details=self._details(shard.files, threshold) | findings)

    def _margins(self, batch: data.Batch) -> NDArray[np.float32]:
        booster = self._model.booster
        margins = self.context.device.margins(booster, batch.features, base_margins(booster, batch))
        return margins.reshape(len(batch), -1)

    def _checked_metrics(self, asked: list[str] | None) -> list[str]:
        """Returns the metrics that `require` names and those asked for, as they are printed."""
        required = metric_names.required_metrics(self.spec)
        asked = metric_names.printed_names(asked, self._dry_run) if asked else self._dry_run(None)
        metrics = [*(metric for metric in required if metric not in asked), *asked]
        metric_names.check_suited(metrics, self._model.objective, self._model.outputs)
        return metric_names.printed_names(metrics, self._dry_run)

    def _dry_run(self, metrics: list[str] | None) -> list[str]:
        """Has XGBoost judge the metrics on two made-up rows, and returns their names."""
        ones = np.ones(2, np.float32)
        rows = data.Batch(np.zeros((2, self._model.schema.num_features), np.float32), ones, ones)
        try:
            scores = ModelScorer(self._model.booster, self.context.device).score("trial", [rows], metrics)
        except XGBoostError as error:
            raise metric_names.refusal(error, "evaluate.metrics") from None
        return [key.removeprefix("trial-") for key in scores]
