"""Imports scikit-learn, whose figures ours must equal. `make` installs it apart, for the newest Python."""

import importlib
import sys
from pathlib import Path

import xgboost  # noqa: F401  It must not find scikit-learn, so it comes first.

FOLDER = Path(__file__).parents[1] / ".venv/reference"


def sklearn(module):
    """As in `sklearn("metrics").f1_score`."""
    sys.path.append(str(FOLDER))
    try:
        return importlib.import_module(f"sklearn.{module}")
    finally:
        sys.path.remove(str(FOLDER))
