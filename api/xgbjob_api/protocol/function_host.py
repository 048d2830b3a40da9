"""What the operator tells the pod of a remote function, which starts out knowing of no job.

That is what lets one pod take call after call. Both messages can be repeated, and need the pod's own token.
"""

from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.protocol.launch import Launch

HOST_PORT = 8471
START_CALL_PATH = "/v1/order"
END_CALL_PATH = "/v1/dismissal"
LOG_HEADING = "==> xgbjob call "
"""With a job's name, the line in a pod's log at which that job's part begins."""


class HostLaunch(Launch):
    """The settings of `xgbjob-host`."""

    host: str
    """The pod's own address."""
    cpus: int = 0
    scratch: str


class StartCallRequest(Record):
    """Tells a host to drop what it does, and be this worker of this job. Worker 0 runs the tracker too."""

    name: str
    uid: str
    index: int
    attempt: int
    tracker_url: str
    token: str = Field(repr=False)
    """The job's, so that nobody takes the tracker of the pod's last call for this one's."""
    assignment: str = Field(repr=False)
    ranks: int
    gpus: int
    environment: dict[str, str] = Field(repr=False)

    @property
    def key(self) -> tuple[str, int, int, str]:
        """What identifies the request: two that agree in this are the same one, sent again."""
        return self.uid, self.index, self.attempt, self.tracker_url


class EndCallRequest(Record):
    """Tells a host that this job's end has been recorded."""

    uid: str
    keep_alive_seconds: int
    """0 tells the pod to exit."""
