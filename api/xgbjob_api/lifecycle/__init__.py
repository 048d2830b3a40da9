"""What counts as a restart, a failure or a status: pure rules that the operator and `xgbjob run` share.

`decision.py` reads top to bottom, and each policy has a file of its own.
"""

from xgbjob_api.lifecycle.decision import decide

__all__ = ["decide"]
