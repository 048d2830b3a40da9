"""The XGBoostJob resource, and the rules that the operator and `xgbjob run` share."""

__version__ = "0.2.0"
