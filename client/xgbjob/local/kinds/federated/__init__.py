"""Federated jobs under `xgbjob run`."""
