"""What is particular to a kind of job under `xgbjob run`, in one folder for each kind."""
