"""The installed release of XGBoost, for code that works around what differs between releases."""

import xgboost

XGBOOST_VERSION = tuple(int(part) for part in xgboost.__version__.split(".")[:2])
"""Its major and minor number."""
RESEEDS_SINCE = (3, 4)
"""Earlier releases seed a sampler only when they make its updater, which loading a configuration does."""
