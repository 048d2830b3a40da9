"""What agents tell their tracker and each other, beyond what every rank does."""

import signal

from pydantic import Field

from xgbjob_worker.protocol import Message

MAX_FILE_BYTES = 2 << 30
"""A checkpoint or a result passes through the tracker's memory whole."""
MAX_JOB_METRICS = 256
"""Of all workers together, since they go into status."""


class ScriptHost(Message):
    """One worker, as the others need to know it before a start."""

    address: str
    port: int
    """Where a Kubeflow script may listen."""
    rabit: dict[str, str | int] = Field(default_factory=dict)
    """The communicator's tracker, on the host that runs it."""


class Exit(Message):
    """The end of one of the script's processes."""

    rank: int
    worker: int
    code: int
    """128 + N for a death by signal N."""
    detail: str = ""
    """Its failure file, or else its last lines."""
    lost_peer: bool = False
    """Its last lines speak of a lost connection, so the cause may lie with another rank."""

    @property
    def by_signal(self) -> bool:
        return self.code >= 128

    @property
    def how(self) -> str:
        """Completes "The script ..."."""
        names = {128 + number: number.name for number in signal.Signals}
        return f"was killed by {names[self.code]}" if self.code in names else f"exited with code {self.code}"

    @property
    def message(self) -> str:
        detail = self.detail and f": {self.detail}"
        return f"The script {self.how} on rank {self.rank} (worker-{self.worker}){detail}"


class ResultFile(Message):
    """A file that a process has left in its model or output folder."""

    rank: int
    name: str
    """Its name in the output, unless another has that."""
    sha256: str


class ScriptResult(Message):
    """What one worker, or the tracker, has seen of a script that has succeeded."""

    round: int = 0
    metrics: dict[str, float] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)
    files: list[ResultFile] = Field(default_factory=list)


class Verdict(Message):
    """How one start has ended, as one worker is told."""

    seen: ScriptResult = Field(default_factory=ScriptResult)
    killed: Exit | None = None
    """A death on this worker that seemed to follow from a lost peer, though none was lost."""
