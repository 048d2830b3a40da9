"""What the agent of a user's script does for it. `tasks/script.py` tells the steps in order.

`python-path/` is no part of this package: it is copied to where the script can import from it.
"""
