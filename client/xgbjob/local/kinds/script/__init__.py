"""Script jobs under `xgbjob run`."""
