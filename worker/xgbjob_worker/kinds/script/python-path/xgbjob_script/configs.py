"""A booster's configuration, which holds what a model file does not: its parameters and its random state."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import xgboost

HOLD_RANDOM_STATE = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 4)
_SAMPLE_RATES = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")
_DROPOUT = ("rate_drop", "one_drop")
_CHOICES = {
    ("lambdarank_pair_method", "mean"),
    ("feature_selector", "shuffle"),
    ("feature_selector", "random"),
}


def load(model: xgboost.Booster, saved: str) -> None:
    """Restores a saved configuration, but for threads and device, if the same XGBoost wrote it."""
    config, current = json.loads(saved), json.loads(model.save_config())
    if config["version"] == current["version"]:
        runtime = {key: current["learner"]["generic_param"][key] for key in ("nthread", "n_jobs", "device")}
        config["learner"]["generic_param"].update(runtime)
        model.load_config(json.dumps(config))


def samples(model: xgboost.Booster) -> bool:
    """Whether its next round draws random numbers."""
    return any(
        (name in _SAMPLE_RATES and float(value) < 1)
        or (name in _DROPOUT and float(value) > 0)
        or (name, value) in _CHOICES
        for name, value in _settings(json.loads(model.save_config()))
    )


def reseed(model: xgboost.Booster) -> None:
    """Makes the next round's draws depend on its number alone, where no checkpoint can hold their state."""
    if not HOLD_RANDOM_STATE and samples(model):
        model.set_param("seed_per_iteration", "1")
        if model.num_boosted_rounds():
            model.load_config(model.save_config())  # Renews the column sampler, which has its own generator.


def _settings(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in config.items():
        if isinstance(value, dict):
            yield from _settings(value)
        elif isinstance(value, str):
            yield name, value
