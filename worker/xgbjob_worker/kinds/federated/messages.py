"""What only parties and their tracker tell each other, beyond `protocol`."""

from xgbjob_worker.protocol import Message

MISMATCH = "PartyMismatch"
COMMON_REASONS = frozenset({MISMATCH, "CommunicationFailed", "Diverged", "InvalidParameter"})
"""Failures that concern all parties. Any other may quote one party's locations or values."""
DONE = "The job is done"


class Place(Message):
    """The tracker's answer to an outside party that asks for its seat."""

    index: int
    attempt: int
    version: str
    """Of xgbjob."""
