"""What kind of metric each of XGBoost's is."""

HIGHER_IS_BETTER = {"ams", "auc", "aucpr", "interval-regression-accuracy", "map", "ndcg", "pre"}
CURVES = {"auc", "aucpr"}
BY_QUERY = CURVES | {"map", "ndcg", "pre"}
"""These rank the rows of each query, and all rows if there are no queries."""
SOLITARY = {"ams", "cox-nloglik"}
"""These always rank all rows. XGBoost refuses to compute them inside a communicator."""


def metric_family(metric: str) -> str:
    """`ndcg` for `ndcg@5-`."""
    return metric.partition("@")[0].rstrip("-")


def ranks_all_rows(metric: str, *, grouped: bool) -> bool:
    return metric_family(metric) in (SOLITARY if grouped else SOLITARY | BY_QUERY)
