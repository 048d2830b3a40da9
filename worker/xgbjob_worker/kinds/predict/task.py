"""A rank's work for `spec.predict`: write one Parquet part for each of its blocks of `data.test`.

A part's name and rows depend on the input alone, so writing it again after a failure changes nothing.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from xgbjob_api.reasons import Reason
from xgbjob_worker.boosting.inference import InferenceTask
from xgbjob_worker.boosting.params import applicability
from xgbjob_worker.data import PredictionParts
from xgbjob_worker.data.values import Array, arrow_numbers, arrow_strings
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import LoadResult, TaskResult
from xgbjob_worker.rank.process_group import ProcessGroup


class PredictTask(InferenceTask):
    """Writes a trained model's predictions. Ranks work alone, with no communicator."""

    _parts: PredictionParts
    _written: set[int]
    """The parts that the tracker has stored, which a later generation need not write again."""

    def load(self, peers: Peers) -> LoadResult:
        assert self.spec.predict
        if hasattr(self, "_parts"):
            self._parts.close()
        model = self._open_model(self.spec.predict.model, peers)
        applicability.check_prediction(self.spec, model.schema)
        self._written = set()
        self._parts = parts = PredictionParts(
            self.spec.data,
            peers,
            self.context.scratch,
            schema=model.schema,
            keep=self.spec.predict.keep or [],
            threads=self.context.threads,
            scratch_limit=self.scratch_limit,
            on_plan=lambda plan: self._expect(plan, peers.world),
        )
        predicted = self._predict(np.zeros((1, model.schema.num_features), np.float32))
        if taken := predicted.keys() & parts.kept:
            raise JobError(
                Reason.INVALID_DATA,
                f"predict.keep lists {min(taken)!r}, which the predictions use: remove it",
            )
        return LoadResult(
            fingerprint=self._fingerprint(parts.files, keep=parts.kept),
            ranks=peers.world,
            rows={"test": parts.rows},
            own_rows=parts.own_rows,
            positive_class=model.schema.positive_class(model.objective),
            warnings=parts.warnings + self.context.device.warnings,
        )

    def run(self, group: ProcessGroup) -> TaskResult:
        self._start_scoring(group)
        for number in sorted(set(self._parts.numbers) - self._written):
            group.check()
            batch, sink = self._parts.read(number), pa.BufferOutputStream()
            columns = batch.kept | self._predict(batch.features)
            pq.write_table(pa.Table.from_arrays(list(columns.values()), list(columns)), sink)
            group.write(_part_name(number), sink.getvalue().to_pybytes())
            self._written.add(number)
        return TaskResult(
            parts=list(map(_part_name, self._parts.numbers)), details=self._details(self._parts.files)
        )

    def _predict(self, features: Any) -> dict[str, pa.Array]:
        model = self._model
        scores = self.context.device.predict(model.booster, features).reshape(features.shape[0], -1)
        classes = model.schema.classes or list(range(model.num_class or 2))
        return _columns(model.objective, scores, classes)


def _part_name(number: int) -> str:
    return f"predictions/part-{number:06d}.parquet"


def _columns(objective: str, scores: Array, classes: list[Any]) -> dict[str, pa.Array]:
    """Names and types the columns of predictions, according to the objective."""
    if objective == "multi:softprob":
        probabilities = {
            f"probability_{label}": arrow_numbers(scores[:, code]) for code, label in enumerate(classes)
        }
        return {"prediction": _class_labels(scores.argmax(axis=1), classes), **probabilities}
    if scores.shape[1] > 1:
        return {f"prediction_{index}": arrow_numbers(column) for index, column in enumerate(scores.T)}
    score = scores[:, 0]
    if objective == "binary:logistic":
        return {"prediction": _class_labels(score > 0.5, classes), "probability": arrow_numbers(score)}
    if objective == "binary:logitraw":
        return {"prediction": _class_labels(score > 0, classes), "margin": arrow_numbers(score)}
    if objective in ("binary:hinge", "multi:softmax"):
        return {"prediction": _class_labels(score, classes)}
    return {"prediction": arrow_numbers(score)}


def _class_labels(codes: Array, classes: list[Any]) -> pa.Array:
    """Turns class codes into the labels that the training rows had."""
    if isinstance(classes[0], bool):
        return arrow_numbers(codes.astype(np.int8)).cast(pa.bool_())
    labels = arrow_strings(classes) if isinstance(classes[0], str) else arrow_numbers(np.array(classes))
    return labels.take(arrow_numbers(codes.astype(np.int64)))
