"""Refuses the fields of `spec.data` that a job's task, objective or metrics would ignore or misuse."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from xgbjob_api.reasons import Reason
from xgbjob_api.spec import JobSpec
from xgbjob_worker.errors import JobError
from xgbjob_worker.metrics import BY_QUERY, metric_family

if TYPE_CHECKING:
    from xgbjob_worker.data import Schema, Shard

_READS_NO_DATA = {"script": "a script reads its own data, from script.channels"}
"""By task, why it has no use for `spec.data`."""
_TRAINING_ONLY = ("train", "validation", "split")
_READ_BOUNDS = {"survival:aft", "aft-nloglik", "interval-regression-accuracy"}
_READ_SIGNS = {"survival:cox", "cox-nloglik"}
_TAKE_NO_OFFSET = {
    **dict.fromkeys(("multi:softmax", "multi:softprob"), "adding one number to every class changes nothing"),
    "reg:squaredlogerror": "its loss is undefined where an offset takes a margin below -1",
    "reg:expectileerror": "its margins are the steps from one expectile to the next",
}


def check_task(spec: JobSpec) -> None:
    """Refuses the fields that the job's task would ignore, as far as the manifest alone tells."""
    given = spec.data.model_dump(exclude_defaults=True)
    if given and (cause := _READS_NO_DATA.get(spec.task)):
        raise _ignored(min(given), cause)
    if (spec.evaluate or spec.predict) and (unused := [name for name in _TRAINING_ONLY if name in given]):
        raise _ignored(unused[0], f"{spec.task} takes all rows of data.test that pass data.filter")
    if (split := spec.data.split) and split.time is not None and split.seed:
        raise _ignored("split.seed", "a split by time is not random")
    if split and split.stratify and spec.data.group is not None:
        raise _ignored("split.stratify", "it picks single rows, and the queries of data.group stay whole")
    asks = spec.report and (spec.report.segments or spec.report.predictions)
    if asks and not (spec.data.has_validation or spec.data.has_test):
        raise JobError(
            Reason.INVALID_PARAMETER,
            "report needs held-out rows: set data.split, data.validation or data.test, or remove it.",
        )


def check_objective(spec: JobSpec, objective: str, metrics: Sequence[str]) -> None:
    """Refuses ways to read the label or an offset that do not suit this objective and these metrics."""
    data = spec.data
    if data.label_upper is not None:
        _check_bounds(objective, metrics)
    inherits = spec.train and spec.train.initial_model  # That model may bring an objective, or `positive`.
    classes = objective.startswith(("binary:", "multi:")) or data.positive or inherits
    if data.split and data.split.stratify and not classes:
        raise _ignored("split.stratify", f"{objective} has no classes, unless data.positive makes them")
    if data.positive and objective.startswith("survival:"):
        raise JobError(
            Reason.INVALID_PARAMETER, f"{objective} takes times, and data.positive would make them 0 or 1."
        )
    if data.offset and (cause := _TAKE_NO_OFFSET.get(objective)):
        raise JobError(Reason.INVALID_PARAMETER, f"{objective} takes no data.offset: {cause}. Remove it.")


def check_prediction(spec: JobSpec, schema: "Schema") -> None:
    """Refuses a positive class other than the one that the model was trained with."""
    if spec.data.positive and spec.data.positive != (schema.label and schema.label.positive):
        raise _ignored("positive", "a model's positive class is fixed when it is trained")


def check_queries(shard: "Shard", objective: str | None, metrics: Sequence[str]) -> None:
    """Refuses weighted queries with a metric, or an `objective` to train with, that goes by rows.

    XGBoost gives weights to whole queries, and whatever goes by rows then reads past their end.
    """
    weighted = shard.schema.label and shard.schema.label.weight
    if weighted and any(rows.queries for rows in shard.datasets.values()):
        by_rows = [objective] if objective and not objective.startswith("rank:") else []
        by_rows += [metric for metric in metrics if metric_family(metric) not in BY_QUERY]
        if by_rows:
            raise JobError(
                Reason.INVALID_PARAMETER,
                f"With queries, XGBoost weighs whole ones, but {by_rows[0]} goes by rows: remove it, or the "
                "weights. To keep a group's rows together in a split, use data.split.by, not data.group.",
            )


def _check_bounds(objective: str, metrics: Sequence[str]) -> None:
    """Refuses `labelUpper` where nothing would read it, or where a metric would misread it.

    Cox gets both bounds as one signed label, and any other objective gets them as they are.
    """
    if objective != "survival:cox" and not _READ_BOUNDS & {objective, *metrics}:
        raise _ignored("labelUpper", f"{objective} takes one label, and only survival objectives take two")
    if misled := sorted((_READ_BOUNDS if objective == "survival:cox" else _READ_SIGNS).intersection(metrics)):
        raise JobError(
            Reason.INVALID_PARAMETER,
            f"With {objective}, {misled[0]} cannot tell which rows are censored: remove it.",
        )


def _ignored(field: str, cause: str) -> JobError:
    return JobError(Reason.INVALID_PARAMETER, f"data.{field} has no effect: {cause}. Remove it.")
