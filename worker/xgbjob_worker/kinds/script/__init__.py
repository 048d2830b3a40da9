"""`spec.script`: runs a user's own program on every worker.

A rank is then an agent beside that program. `task.py` tells its steps in order, and `tracker.py` is the
tracker's side.

`python-path/` is no part of this package: it is copied to where the script can import from it.
"""
