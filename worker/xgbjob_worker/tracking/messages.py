"""What the tracker and its recorder tell each other, as lines of JSON."""

from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.protocol.report import Report
from xgbjob_api.status import TrackingStatus
from xgbjob_worker.checkpoint.trials import Trial

REQUEST_SECONDS = 10
"""How long the server may keep one request waiting."""


class JobRecord(Record):
    """All that the run is to show now. It is no list of changes, so sending it twice does no harm."""

    fingerprint: str | None = None
    history: dict[str, list[float | None]] = Field(default_factory=dict)
    """Each metric's values, by round."""
    trials: list[Trial] = Field(default_factory=list)
    tuned: str | None = None
    """The metric by which the trials are scored."""
    stopped: bool = False
    """Whether the job is suspended, or its tracker is about to exit."""
    final: Report | None = None


class Answer(Record):
    """How far the recorder has come with a record. It answers at every step."""

    status: TrackingStatus | None = None
    missing: list[str] = Field(default_factory=list)
    """The parts of the record that the server is not known to have, in the user's words."""
    steps: int = 0
    """How many writes have succeeded. Only a rise is progress."""
    upload_seconds: float = 0
    """The extra time that the upload which now begins may take."""
    error: str | None = None
    last: bool = False
    """Whether the recorder now waits for the next record."""
