"""Checks the metrics and the threshold that a job names against its objective, before any data is read."""

import re
from collections.abc import Callable, Sequence

from xgboost.core import XGBoostError

from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting import dry_run
from xgbjob_worker.boosting.params.errors import invalid, suggest
from xgbjob_worker.errors import JobError, gist
from xgbjob_worker.metrics import DEVIATION, OWN_METRICS, THRESHOLDED, XGBOOST_METRICS

_WITH_THRESHOLD = ("binary:logistic", "binary:logitraw")
_SUITED = dict.fromkeys(THRESHOLDED, ("binary:", "multi:")) | {
    "brier": (*_WITH_THRESHOLD, "reg:logistic", "multi:"),
    "r2": ("reg:", "count:"),
}
"""How the objectives begin that suit each of our metrics."""


def printed_names(metrics: Sequence[str], ask_xgboost: Callable[[list[str]], list[str]]) -> list[str]:
    """The names under which these metrics are reported, in order. XGBoost respells some of its own."""
    if not set(metrics).intersection(OWN_METRICS):
        return ask_xgboost(list(metrics))
    names = (name for m in metrics for name in ([m] if m in OWN_METRICS else ask_xgboost([m])))
    return list(dict.fromkeys(names))


def refusal(error: XGBoostError, field: str) -> JobError:
    """Words what XGBoost has against a field. For a metric that it does not know, it lists those it does."""
    if not (unknown := re.search(r"Unknown metric function (\S*)", gist(error))):
        return invalid(f"XGBoost refuses {field}: {gist(error)}")
    theirs = list(filter(_is_installed, XGBOOST_METRICS))
    return invalid(
        f"{unknown[1]} is not a metric{suggest(unknown[1], [*OWN_METRICS, *theirs])}. "
        f"xgbjob computes {', '.join(OWN_METRICS)}, and XGBoost {', '.join(theirs)}"
    )


def check_suited(metrics: Sequence[str], objective: str, outputs: int) -> None:
    """Refuses those of our metrics that mean nothing for an objective with so many outputs."""
    for metric in filter(_SUITED.__contains__, metrics):
        if not objective.startswith(_SUITED[metric]):
            suited = ", ".join(f"{each}*" if each.endswith(":") else each for each in _SUITED[metric])
            raise invalid(f"The metric {metric} does not suit {objective}: it is for {suited}")
        if outputs > 1 and not objective.startswith("multi:"):
            raise invalid(f"The metric {metric} takes one prediction a row, and {objective} gives {outputs}")


def check_threshold(field: str, threshold: object, objective: str, outputs: int = 1) -> None:
    """Refuses a threshold that has no score to be compared with, or that lies beyond all scores."""
    if threshold is None:
        return
    if objective not in _WITH_THRESHOLD or outputs > 1:
        raise invalid(
            f"{field} is for {' and '.join(_WITH_THRESHOLD)} with one output, and the objective is "
            f"{objective}{f' with {outputs}' if outputs > 1 else ''}: remove it"
        )
    if objective == "binary:logistic" and isinstance(threshold, float) and not 0 <= threshold <= 1:
        raise invalid(f"{field} is {threshold:g}, but a probability lies between 0 and 1")


def on_validation(field: str, metric: str) -> str:
    """The name of a metric that steers training, without its data set."""
    if metric.startswith(("train-", "test-")):
        name = metric.partition("-")[2]
        raise invalid(f"{field} is {metric}, but only validation rows may steer a job: write {name}")
    return metric.removeprefix("validation-")


def required_metrics(spec: JobSpec, dataset: str | None = None) -> list[str]:
    """The metrics that `require` names on one data set, or on any. The job must have each that it names."""
    data = spec.data
    present = {
        "train": spec.train,
        "validation": spec.train and data.has_validation,
        "test": data.has_test,
    }
    datasets = [name for name, has in present.items() if has]
    keys = [bound.metric.partition("-") for bound in spec.require or []]
    for rows, dash, metric in keys:
        if rows not in datasets or not metric:
            raise invalid(
                f"require names {rows}{dash}{metric}, but this job scores {' and '.join(datasets)} rows: "
                f"write the metric as in {datasets[-1]}-auc"
            )
        if metric.endswith(DEVIATION) and not (rows == "validation" and data.folds):
            raise invalid(
                f"require names {rows}-{metric}, but only validation metrics have a deviation, "
                "and only with data.split.folds"
            )
    return [metric.removesuffix(DEVIATION) for rows, _, metric in keys if dataset in (None, rows)]


def compared_metric(spec: JobSpec, default: str | None) -> tuple[str, str]:
    """The data set and the metric of `spec.promote`. With folds, the job's model has learnt from theirs."""
    assert spec.promote
    data = spec.data
    present = {"test": data.has_test, "validation": data.has_validation and not data.folds}
    held_out = [name for name, has in present.items() if has]
    if not held_out:
        folds = ". The final model has learnt from the rows of all folds" if data.folds else ""
        raise invalid(f"promote needs held-out rows: set data.split.test or data.test{folds}")
    if spec.promote.metric is None:
        if default is None:
            raise invalid("promote has no metric to compare by: set promote.metric")
        return held_out[0], default
    dataset, _, metric = spec.promote.metric.partition("-")
    if dataset not in held_out:
        raise invalid(
            f"promote.metric is {dataset}-{metric}, but the job's model is scored on no {dataset} rows: "
            f"write {held_out[0]}-{metric}"
        )
    return dataset, metric


def _is_installed(metric: str) -> bool:
    """Whether this release of XGBoost has a metric, though it may not suit the made-up rows."""
    try:
        dry_run.fit({"eval_metric": metric, "nthread": 1, "verbosity": 0})
    except XGBoostError as error:
        return "Unknown metric" not in str(error)
    return True
