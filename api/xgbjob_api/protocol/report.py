"""What a tracker and its supervisor (the operator, or `xgbjob run`) tell each other.

The supervisor posts a `Directive` to `SYNC_PATH`, and the answer is the `Report`. With the query
`?after=REVISION&wait=SECONDS` the answer is held back while the revision is still that one, so that
milestones arrive at once and mere progress at the pace that the supervisor chose.

An operator must read the report of every released tracker: add optional fields, and change none.
Text is escaped as it is read, whichever release wrote it. Locations stay exact, since programs open them.
"""

import re
from enum import StrEnum
from typing import Literal

from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.ledger import Floor, Loss
from xgbjob_api.reasons import Reason
from xgbjob_api.run import Logbook
from xgbjob_api.sizing import Needs
from xgbjob_api.spec.function import INLINE_CHARACTERS, SHA256
from xgbjob_api.status import (
    CheckpointStatus,
    ModelStatus,
    Progress,
    Promotion,
    Resumption,
    TrackingStatus,
    Tuning,
)
from xgbjob_api.text import Printable, PrintableLines

SYNC_PATH = "/v1/sync"
UPLOAD_PATH = "/v1/upload"
HEALTH_PATH = "/healthz"
TOKEN_HEADER = "X-Xgbjob-Token"
"""Not `Authorization`, which the API server's pod proxy keeps for itself."""
LONGEST_RECORDING_SECONDS = 600
"""The most that a tracker delays a job's end for `spec.tracking`, even while it makes progress."""
RAN_OUT = (Reason.OOM_KILLED, Reason.OUT_OF_GPU_MEMORY, Reason.SCRATCH_FULL, Reason.SCRATCH_EXCEEDED)
"""The failures of a worker that smaller shards may prevent."""


def split_metric(key: str) -> tuple[str, str]:
    """The data set, if any, and the metric in XGBoost's `train-auc` or SageMaker's `train:auc`."""
    *dataset, metric = re.split("[-:]", key, maxsplit=1)
    return "".join(dataset), metric


class WorkerState(Record):
    """The current attempt of one worker, and its state as the supervisor sees it."""

    attempt: int
    state: Literal["Starting", "Running", "Exited"]


class WorkerId(Record):
    """Names one attempt of a worker."""

    index: int
    attempt: int


class LeavingWorker(WorkerId):
    """An attempt that has been replaced or scaled away, but still runs."""

    seconds: int | None = None
    """Its notice, counted from when this is first said. With None it may stay for as long as it is of use."""


class Failure(Record):
    """Why a job fails or waits: a reason in one word, and a message."""

    reason: Printable
    message: PrintableLines


class Directive(Record):
    """What a supervisor tells a tracker: the settings and the workers, which can change while it runs."""

    worker_states: list[WorkerState] = Field(alias="seats")
    """One for each worker, by index. Earlier attempts are shut out."""
    leaving: list[LeavingWorker] = Field(default_factory=list)
    """The exceptions, which may train on until the current attempts are ready."""
    active: list[int] | None = None
    """In an elastic job, the indexes of the workers that are to train, in the order of their ranks."""
    suspend: bool = False
    """Stop boosting, write a checkpoint, and report the stage `Suspended`."""
    stall_timeout_seconds: int
    watch_script: bool = False
    """A script that prints nothing for that long has stalled."""
    losses: list[Loss] = Field(default_factory=list)
    """The latest failures of replicas, for the report and the kept logs."""
    failure: Failure | None = None
    """End the job with this. Only a tracker that has an MLflow run to end is told."""


class Stage(StrEnum):
    """What a job is doing, as its tracker sees it."""

    GATHERING = "Gathering"
    """Some worker has not been heard from."""
    LOADING = "Loading"
    """All workers are here, and read data, build matrices or replay trees."""
    WORKING = "Working"
    """A generation of all current workers is boosting or scoring."""
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Step(StrEnum):
    """What one rank has last begun, in the order in which it does them."""

    LOADING = "Loading"
    BUILDING = "Building"
    RESUMING = "Resuming"
    TRAINING = "Training"
    FINISHING = "Finishing"
    SCORING = "Scoring"
    RUNNING = "Running"
    """A user's script or function."""


class UnhealthyWorker(Record):
    """A worker that the tracker asks to have replaced."""

    index: int
    attempt: int
    reason: Reason
    """`Silent`: not heard from. `Stalled`: heard from, but holding up the others. `Exited`: gone while the
    job still needs it. In an elastic job, also one of `RAN_OUT`."""
    message: Printable


class RankReport(Record):
    """One XGBoost process that the tracker hears from."""

    rank: int
    index: int
    """The worker that runs it."""
    attempt: int
    pid: int
    rows: int | None = None
    device: Printable | None = None
    memory_bytes: int | None = None
    """Peak resident memory."""
    step: Step | None = None
    needs: Needs | None = None
    """Its estimate for the whole job, from what it knows so far."""


class CheckpointReport(CheckpointStatus):
    """The newest checkpoint, with what the operator's metrics say of it."""

    size_bytes: int = 0
    seconds: float = 0
    """How long it took to write."""


class CallResult(Record):
    """What a function returned or raised, and what it logged."""

    sha256: str = Field(pattern=SHA256)
    payload: str | None = Field(None, max_length=INLINE_CHARACTERS, repr=False)
    """The pickle in base64, unless it is in `function.storage`."""
    traceback: str | None = None
    logbook: Logbook = Field(default_factory=Logbook)


class TrackingReport(Record):
    """How far the job has been recorded in MLflow."""

    status: TrackingStatus | None = None
    error: Printable | None = None
    """Why the run is behind, or once it is closed, what it lacks."""
    closed: bool = False
    """Whether nothing more will be recorded."""


class Report(Record):
    """What a tracker tells its supervisor: the whole state of the job."""

    revision: int = 0
    """Rises at each milestone: a new stage or step, round 1, an unhealthy worker, a warning or error."""
    stage: Stage = Stage.GATHERING
    failure: Failure | None = None
    retries: int = 0
    """In the final report, the `retries` that the tracker was started with."""
    unhealthy_workers: list[UnhealthyWorker] = Field(default_factory=list, alias="culprits")
    training: list[WorkerId] = Field(default_factory=list)
    """The workers of a generation that can train on until its successor is ready."""
    terminating: list[WorkerId] = Field(default_factory=list)
    """Workers that have had SIGTERM and still work. They need a replacement, and exit by themselves."""
    active_workers: int | None = None
    """The workers of the running generation. A tracker that leaves it out ignores `Directive.active`."""
    floor: Floor | None = None
    """The fewest workers on which the ranks estimate that the job fits, unless one will do."""
    progress: Progress | None = None
    tuning: Tuning | None = None
    round_seconds: float | None = None
    """The mean duration of recent rounds."""
    metrics: dict[Printable, float] = Field(default_factory=dict)
    """Finite values only."""
    watched: Printable | None = None
    """The key of the metric that matters most."""
    positive_class: Printable | None = None
    """The label that the model gives the probability of, such as `fraud` or `above 15`."""
    rows: dict[str, int] = Field(default_factory=dict)
    ranks: list[RankReport] = Field(default_factory=list)
    checkpoint: CheckpointReport | None = None
    checkpoint_error: Printable | None = None
    """Why the latest checkpoint could not be written."""
    resumed: Resumption | None = None
    model: ModelStatus | None = None
    promotion: Promotion | None = None
    answer: CallResult | None = None
    tracking: TrackingReport | None = None
    awaits_upload: bool = False
    """Whether some of `spec.upload` has yet to be stored."""
    output: str | None = None
    stored_bytes: int | None = None
    """In a final report, the size of the results and checkpoints on the claim that the operator made."""
    warnings: list[Printable] = Field(default_factory=list)
