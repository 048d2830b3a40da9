"""Checks for the one release of XGBoost that trains both horizontal and vertical jobs."""

from xgbjob_api.reasons import Reason
from xgbjob_worker.errors import JobError

RELEASE = "3.2.0"


def require() -> None:
    """Fails the job unless the installed XGBoost is that release, built with federated training."""
    import xgboost

    if xgboost.__version__ != RELEASE or not xgboost.build_info().get("USE_FEDERATED"):
        lacking = " without it" if xgboost.__version__ == RELEASE else ""
        raise JobError(
            Reason.UNSUPPORTED_XGBOOST,
            f"Federated training needs XGBoost {RELEASE}, and this is {xgboost.__version__}{lacking}. "
            f"Run `pip install xgboost=={RELEASE}` on Linux (xgboost-cpu lacks it), "
            "or on a cluster use the federated image.",
        )
