"""Where a model with `data.offset` starts each row's margin.

XGBoost takes a base margin in place of the model's intercept, so a bare offset would drop the intercept.
"""

import json
from functools import lru_cache

import numpy as np
import xgboost
from numpy.typing import NDArray

from xgbjob_worker.boosting import dry_run
from xgbjob_worker.data import Batch
from xgbjob_worker.rank.collective import alone


def base_margins(model: xgboost.Booster, batch: Batch) -> NDArray[np.float32] | None:
    """The `base_margin` with which `model` predicts a batch, or None if the rows have no offset.

    It has a row for each of the batch's, and a column for each output. In SHAP values it counts in the bias.
    """
    if batch.offset is None:
        return None
    learner = json.loads(model.save_config())["learner"]
    intercept = _intercept(
        learner["objective"]["name"],
        learner["learner_model_param"]["base_score"],
        dry_run.objective_settings(learner).get("quantile_alpha"),
    )
    return with_offset(intercept, batch)


def with_offset(intercept: NDArray[np.float32], batch: Batch) -> NDArray[np.float32]:
    """Each row's margins before the first tree, given the intercept of each output."""
    if batch.offset is None:
        return np.tile(intercept, (len(batch), 1))
    return np.add(intercept, batch.offset[:, None], dtype=np.float32)


@lru_cache
def _intercept(objective: str, base_score: str, quantiles: str | None) -> NDArray[np.float32]:
    """A `base_score` as margins. XGBoost applies the link itself, so that they are its own to the bit."""
    params = {"objective": objective, "base_score": base_score, "eta": 0, "nthread": 1}
    params |= {"quantile_alpha": quantiles} if quantiles else {}
    row = np.ones((1, 1), np.float32)
    return np.ravel(alone(lambda: dry_run.fit(params).inplace_predict(row, predict_type="margin")))
