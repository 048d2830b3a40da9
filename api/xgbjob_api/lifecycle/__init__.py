"""What counts as a restart, a failure or a status: pure rules that the operator and `xgbjob run` share.

`decision.py` reads top to bottom. Each policy has a file, whose first line names the field that it serves.
"""

from xgbjob_api.lifecycle.decision import decide

__all__ = ["decide"]
