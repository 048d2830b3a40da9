"""`report.predictions`: each held-out row's prediction, as a Parquet part for each batch."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from xgbjob_api.reasons import Reason
from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting.findings.subject import Subject
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.data import Batch, Shard
from xgbjob_worker.data.values import Array, arrow_numbers, arrow_strings
from xgbjob_worker.errors import JobError
from xgbjob_worker.output.published import HELD_OUT
from xgbjob_worker.rank.collective import RowGatherer

_SCORE_COLUMNS = {
    "binary:logistic": "probability",
    "binary:logitraw": "margin",
    "multi:softprob": "probability_.*",
}


def check_kept(spec: JobSpec, shard: Shard, objective: str) -> None:
    """Refuses, before any work, to keep a column under a name that the parts use."""
    own = ["row", "dataset", "label(_upper)?", r"prediction(_\d+)?", _SCORE_COLUMNS.get(objective, "row")]
    own += ["fold"] if spec.data.folds else []
    for name in _kept(spec, shard):
        if re.fullmatch("|".join(own), name):
            raise JobError(
                Reason.INVALID_DATA,
                f"report.predictions.keep lists {name!r}, which the predictions use: remove it",
            )


def write(subject: Subject, held_out: Sequence[HeldOut]) -> None:
    """Writes this rank's parts, if the job asks for them. Collective.

    Which rows a part has follows the layout. Only the files of the generation that finishes are published.
    """
    if not (subject.spec.report and subject.spec.report.predictions):
        return
    import pyarrow.parquet as pq  # A job that reads only text is spared the import.

    folder, first = HELD_OUT[subject.spec.task], 0
    for rows in held_out:
        parts = RowGatherer(len(rows.margins))
        for number, (batch, margins) in enumerate(rows, first + parts.start):
            subject.group.check()
            if len(batch):
                columns, sink = _columns(subject, rows.dataset, batch, margins), pa.BufferOutputStream()
                pq.write_table(pa.Table.from_arrays(list(columns.values()), list(columns)), sink)
                subject.group.write(f"{folder}/part-{number:06d}.parquet", sink.getvalue().to_pybytes())
        first += parts.size


def _columns(subject: Subject, dataset: str, batch: Batch, margins: Array) -> dict[str, pa.Array]:
    assert batch.number is not None
    columns = {name: batch.kept[name] for name in _kept(subject.spec, subject.shard)}
    columns["row"] = arrow_numbers(batch.number)
    columns["dataset"] = arrow_strings([dataset]).take(arrow_numbers(np.zeros(len(batch), np.int8)))
    if subject.spec.data.folds:
        unfolded = dataset == "test" or batch.fold is None
        columns["fold"] = (
            pa.nulls(len(batch), pa.int8()) if unfolded else arrow_numbers(np.asarray(batch.fold))
        )
    columns["label"] = arrow_numbers(batch.label)
    if subject.shard.schema.classes and subject.objective.startswith(("binary:", "multi:")):
        columns["label"] = subject.predictor.labels.take(arrow_numbers(batch.label.astype(np.int64)))
    if batch.label_upper is not None:
        columns["label_upper"] = arrow_numbers(batch.label_upper)
    return columns | subject.predictor.from_margins(margins)


def _kept(spec: JobSpec, shard: Shard) -> list[str]:
    asked = spec.report and spec.report.predictions and spec.report.predictions.keep
    return [shard.kept[column] for column in asked or ()]
