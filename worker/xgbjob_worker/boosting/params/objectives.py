"""Knows the objectives whose model would depend on how the rows are divided among ranks."""

from xgbjob_worker.boosting.version import XGBOOST_VERSION

SUMMED_QUANTILES_SINCE = (3, 5)


def why_single_rank(objective: str) -> str | None:
    """Says why this objective needs all rows in one process, if it does."""
    if objective == "survival:cox":
        return "survival:cox compares each row with all that outlive it"
    if objective in ("reg:absoluteerror", "reg:quantileerror") and XGBOOST_VERSION < SUMMED_QUANTILES_SINCE:
        return f"before XGBoost 3.5, {objective} needs a quantile of all of a leaf's rows"
    return None


def weighs_rows_out(objective: str) -> bool:
    """Whether a row that weighs nothing gives exactly the trees that leaving it out would.

    The softmax leaves such a row a tiny Hessian, and the others go by the order or the quantiles of the rows.
    """
    return not objective.startswith(("multi:", "rank:", "survival:cox", "reg:absolute", "reg:quantile"))
