"""Classifies metrics by name, and parses the line in which XGBoost prints its own."""

import math
from collections.abc import Mapping
from typing import Any

OWN_METRICS = ("precision", "recall", "f1", "accuracy", "brier", "r2")
"""XGBoost lacks these, so we compute them."""
XGBOOST_METRICS = """
    aft-nloglik ams@K auc aucpr cox-nloglik error error@T expectile gamma-deviance gamma-nloglik
    interval-regression-accuracy logloss mae map mape merror mlogloss mphe ndcg normal-nloglik poisson-nloglik
    pre quantile rmse rmsle tweedie-nloglik@P
    """.split()  # noqa: SIM905
"""For advice only. The installed XGBoost judges a name, and may have more or fewer."""
THRESHOLDED = {"precision", "recall", "f1", "accuracy"}
"""These compare classes, so those of a binary model follow its threshold."""
AT_THRESHOLD = ("precision", "recall", "f1")
"""What is reported of any model that has a threshold."""
THRESHOLD = "threshold"
"""Among a model's parameters, the one that thresholded metrics read. XGBoost does not get it."""
DEVIATION = "-std"
"""Ends the key of a metric's standard deviation over the folds."""
HIGHER_IS_BETTER = {
    "ams",
    "auc",
    "aucpr",
    "interval-regression-accuracy",
    "map",
    "ndcg",
    "pre",
    "r2",
} | THRESHOLDED
AUC_METRICS = {"auc", "aucpr"}
BY_QUERY = AUC_METRICS | {"map", "ndcg", "pre"}
"""These rank the rows of each query, and all rows if there are no queries."""
SINGLE_PROCESS_ONLY = {"ams", "cox-nloglik"}
"""These always rank all rows. XGBoost refuses to compute them inside a communicator."""


def metric_family(metric: str) -> str:
    """A metric's name without its options: `ndcg` for `ndcg@5-`."""
    return metric.partition("@")[0].rstrip("-")


def without_own_metrics(params: Mapping[str, Any]) -> dict[str, Any]:
    """A job's parameters as XGBoost takes them, which is without our metrics and their threshold."""
    theirs = {name: value for name, value in params.items() if name != THRESHOLD}
    if isinstance(metrics := params.get("eval_metric"), list):
        theirs["eval_metric"] = [metric for metric in metrics if metric not in OWN_METRICS]
    return theirs


def ranks_all_rows(metric: str, *, grouped: bool) -> bool:
    """Whether a metric sorts all rows against each other, so that it is no sum over ranks."""
    return metric_family(metric) in (SINGLE_PROCESS_ONLY if grouped else SINGLE_PROCESS_ONLY | BY_QUERY)


def finite(metrics: Mapping[str, float]) -> dict[str, float]:
    """Leaves out the metrics that are NaN or infinite, which JSON cannot hold."""
    return {key: value for key, value in metrics.items() if math.isfinite(value)}


def rounded(metrics: Mapping[str, float]) -> dict[str, float]:
    """Cuts off the digits that follow the order of the ranks' sums, so that early stopping cannot."""
    return {key: float(f"{value:.11g}") for key, value in metrics.items()}


def parse_metrics(line: str) -> dict[str, float]:
    """Reads XGBoost's `[7]<tab>train-auc:0.5<tab>...`."""
    return {key: float(value) for key, _, value in (pair.rpartition(":") for pair in line.split("\t")[1:])}
