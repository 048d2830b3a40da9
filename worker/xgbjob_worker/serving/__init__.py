"""Predicts rows that are in memory, with a `predict` job's own code. No rank or tracker imports it.

`xgbjob.load` gives `model.py` to programs, and `pyfunc.py` gives it to MLflow's servers.
"""
