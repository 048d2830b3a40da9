"""`spec.evaluate`: score a model on `data.test`."""

from collections.abc import Iterator

import numpy as np
from xgboost.core import XGBoostError

from xgbjob_api.reasons import Reason
from xgbjob_worker import data
from xgbjob_worker.boosting.inference import InferenceTask
from xgbjob_worker.boosting.params import applicability, train_params
from xgbjob_worker.boosting.scoring.scorer import ModelScorer
from xgbjob_worker.errors import JobError, gist
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import LoadResult, TaskResult
from xgbjob_worker.rank.process_group import ProcessGroup


class Evaluate(InferenceTask):
    _share: data.Shard
    _metrics: list[str]

    def load(self, peers: Peers) -> LoadResult:
        assert self.spec.evaluate
        if hasattr(self, "_share"):
            self._share.close()
        model = self._open_model(self.spec.evaluate.model, peers)
        self._metrics = self._checked_metrics(self.spec.evaluate.metrics)
        applicability.check_objective(self.spec, model.objective, self._metrics)
        self._share = share = data.load(
            self.spec.data,
            peers,
            self.context.scratch,
            objective=model.objective,
            schema=model.schema,
            threads=self.context.threads,
            num_class=model.num_class,
            scratch_limit=self.scratch_limit,
        )
        applicability.check_queries(share, None, self._metrics)
        return LoadResult(
            fingerprint=self._fingerprint(share.files),
            ranks=share.ranks,
            rows=share.rows,
            own_rows=share.own_rows["test"],
            watched=f"test-{self._metrics[-1]}",
            positive_class=share.schema.positive_class(model.objective),
            warnings=share.warnings + self.context.device.warnings,
        )

    def run(self, group: ProcessGroup) -> TaskResult:
        self._start_scoring(group)
        with group.communicating():
            scorer = ModelScorer(self._model.booster, self.context.device)
            metrics = scorer.score("test", self._batches(group), self._metrics)
        return TaskResult(metrics=metrics, details=self._details(self._share.files))

    def _batches(self, group: ProcessGroup) -> Iterator[data.Batch]:
        for batch in self._share.batches("test"):
            group.check()
            yield batch

    def _checked_metrics(self, asked: list[str] | None) -> list[str]:
        """Those that `require` names and those asked for, as XGBoost prints them."""
        required = train_params.required_metrics(self.spec)
        asked = self._rehearse(asked)
        return self._rehearse([*(metric for metric in required if metric not in asked), *asked])

    def _rehearse(self, metrics: list[str] | None) -> list[str]:
        ones = np.ones(2, np.float32)
        rows = data.Batch(np.zeros((2, self._model.schema.num_features), np.float32), ones, ones)
        try:
            scores = ModelScorer(self._model.booster, self.context.device).score("trial", [rows], metrics)
        except XGBoostError as error:
            raise JobError(
                Reason.INVALID_PARAMETER, f"XGBoost refuses evaluate.metrics: {gist(error)}"
            ) from None
        return [key.removeprefix("trial-") for key in scores]
