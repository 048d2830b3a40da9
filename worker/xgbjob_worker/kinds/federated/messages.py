"""What only parties and their tracker tell each other, beyond `protocol`."""

from xgbjob_api.reasons import Reason
from xgbjob_worker.protocol import Message

MISMATCH = Reason.PARTY_MISMATCH
COMMON_REASONS = frozenset({MISMATCH, Reason.COMMUNICATION_FAILED, Reason.DIVERGED, Reason.INVALID_PARAMETER})
"""Failures that concern all parties. Any other may quote one party's locations or values."""
DONE = "The job is done"
"""What a party is dismissed with if the job has succeeded."""
ADMISSION_ROUTE = "seat"
"""Where an outside party asks for its `Admission`. It stays, so that any release can learn the version."""


class Admission(Message):
    """The tracker's answer to an outside party that asks to join: which worker it is, and which attempt."""

    index: int
    attempt: int
    version: str
    """Of xgbjob."""
