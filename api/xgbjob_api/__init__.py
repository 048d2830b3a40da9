"""The XGBoostJob resource, and the rules that the operator and `xgbjob run` share.

Whichever of those two runs a job is its *supervisor*, and the job's tracker and workers are its *replicas*.
"""

__version__ = "0.2.0"
