"""The operator, which turns XGBoostJobs into pods. `reconcile.py` is the place to start reading."""
