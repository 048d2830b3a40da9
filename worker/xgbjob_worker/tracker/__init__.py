"""The tracker: it admits a job's ranks to generations, and is the only writer of checkpoints and output.

Start at `tracker.py`, which a kind of job extends, and `job.py`, which holds the state. The package imports
neither XGBoost nor NumPy, so the process starts quickly and stays small.
"""
