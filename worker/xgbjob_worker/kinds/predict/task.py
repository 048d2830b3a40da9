"""A rank's work for `spec.predict`: write one Parquet part for each of its blocks of `data.test`.

A part's name and rows follow from the input and the spec, so writing it again changes nothing.
"""

import pyarrow as pa
import pyarrow.parquet as pq

from xgbjob_api.reasons import Reason
from xgbjob_worker.boosting.inference import InferenceTask
from xgbjob_worker.boosting.params import applicability, metric_names
from xgbjob_worker.boosting.prediction.predictor import Predictor
from xgbjob_worker.data import PredictionParts
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import LoadResult, TaskResult
from xgbjob_worker.rank.process_group import ProcessGroup

PART_CELLS = 1 << 23
"""The most values in a part with contributions, whose rows can be far wider than the input's."""


class PredictTask(InferenceTask):
    """Writes a trained model's predictions. Ranks work alone, with no communicator."""

    _predictor: Predictor
    _parts: PredictionParts
    _written: set[int]
    """The parts that the tracker has stored, which a later generation need not write again."""

    def load(self, peers: Peers) -> LoadResult:
        assert self.spec.predict
        if hasattr(self, "_parts"):
            self._parts.close()
        model = self._open_model(self.spec.predict.model, peers)
        applicability.check_prediction(self.spec, model.schema)
        threshold, contributions = self.spec.predict.threshold, self.spec.predict.contributions
        metric_names.check_threshold("predict.threshold", threshold, model.objective, model.outputs)
        self._predictor = Predictor(
            model.booster, model.schema, self.context.device, threshold=threshold, contributions=contributions
        )
        self._written = set()
        self._parts = parts = PredictionParts(
            self.spec.data,
            peers,
            self.context.scratch,
            schema=model.schema,
            keep=self.spec.predict.keep or [],
            most_rows=max(1, PART_CELLS // len(self._predictor.names)) if contributions else None,
            threads=self.context.threads,
            scratch_limit=self.scratch_limit,
            on_plan=lambda plan: self._expect(plan, peers.world),
        )
        if taken := set(self._predictor.names).intersection(parts.kept):
            raise JobError(
                Reason.INVALID_DATA,
                f"predict.keep lists {min(taken)!r}, which the predictions use: remove it",
            )
        return LoadResult(
            fingerprint=self._fingerprint(
                parts.files,
                keep=parts.kept,
                threshold=threshold,
                contributions=contributions and contributions.document(),
            ),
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
            columns = batch.kept | self._predictor.predict(batch)
            pq.write_table(pa.Table.from_arrays(list(columns.values()), list(columns)), sink)
            group.write(_part_name(number), sink.getvalue().to_pybytes())
            self._written.add(number)
        return TaskResult(
            parts=list(map(_part_name, self._parts.numbers)),
            details=self._details(self._parts.files, self._predictor.threshold),
        )


def _part_name(number: int) -> str:
    return f"predictions/part-{number:06d}.parquet"
