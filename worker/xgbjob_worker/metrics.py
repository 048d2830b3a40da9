"""Classifies XGBoost's metrics by name, and parses the line in which it prints them."""

import math
from collections.abc import Mapping

HIGHER_IS_BETTER = {"ams", "auc", "aucpr", "interval-regression-accuracy", "map", "ndcg", "pre"}
AUC_METRICS = {"auc", "aucpr"}
BY_QUERY = AUC_METRICS | {"map", "ndcg", "pre"}
"""These rank the rows of each query, and all rows if there are no queries."""
SINGLE_PROCESS_ONLY = {"ams", "cox-nloglik"}
"""These always rank all rows. XGBoost refuses to compute them inside a communicator."""


def metric_family(metric: str) -> str:
    """A metric's name without its options: `ndcg` for `ndcg@5-`."""
    return metric.partition("@")[0].rstrip("-")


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
