"""Scores jobs' models on the same test rows with plain XGBoost, and says whether they differ beyond noise."""

from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

RESAMPLES = 1000


def row_losses(output: Path, rows: pd.DataFrame, truth: pd.Series) -> np.ndarray:
    """Each row's log loss if the truth is boolean, and otherwise its squared error."""
    booster = xgboost.Booster(model_file=output / "model/model.ubj")
    features = rows[booster.feature_names]
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    margin = booster.inplace_predict(features, predict_type="margin").astype(float)
    if truth.dtype == bool:
        return np.logaddexp(0, np.where(truth, -margin, margin))
    return (margin - truth.to_numpy()) ** 2


def difference(losses: np.ndarray, baseline: np.ndarray) -> str:
    """How the mean loss differs from the baseline's, with the 95% interval of a bootstrap over the rows."""
    random, gaps = np.random.default_rng(0), (losses - baseline) / baseline.mean()
    means = [random.choice(gaps, len(gaps)).mean() for _ in range(RESAMPLES)]
    low, high = np.quantile(means, [0.025, 0.975])
    verdict = "better" if high < 0 else "worse" if low > 0 else "within noise"
    return f"{gaps.mean():+.2%} (95%: {low:+.2%} to {high:+.2%}), {verdict}"
