"""What the operator, `xgbjob run` and a job's pods tell each other, also across releases."""
