"""`status.ledger`: all that a supervisor must remember of a job, so that the operator needs no memory."""

from datetime import datetime

from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.text import PrintableLines


class Recovery(Record):
    """The recovery in progress. Replicas that fail together share one."""

    since: datetime
    """When the first failure was noticed."""
    reason: str
    """That failure's cause, in one word."""
    message: PrintableLines
    """That failure's cause, in one sentence."""
    replaced: list[str] = Field(default_factory=list)
    """The replicas replaced so far. Losing one of them again starts the next recovery."""
    counted: bool = False
    """Whether it has been counted against `backoffLimit`."""


class Loss(Record):
    """The failure of one attempt of a replica."""

    replica: str
    """`tracker` or `worker-N`."""
    attempt: int
    """The attempt that failed."""
    reason: str
    """The cause, in one word."""
    message: PrintableLines
    """The cause in a sentence; after a crash, with the end of its output."""
    time: datetime
    """When it was noticed."""
    node: str | None = None
    """Where its pod ran, if that is known."""


class HeldFailure(Record):
    """A failure that becomes the job's once the tracker has recorded it in MLflow."""

    reason: str
    """The cause, in one word."""
    message: PrintableLines
    """The cause, in one sentence."""
    until: datetime
    """The job fails then at the latest."""


class Floor(Record):
    """The fewest workers on which a job fits."""

    workers: int
    cause: PrintableLines
    """What goes wrong with fewer, as a clause."""


class Elasticity(Record):
    """Which workers of a job with `minWorkers` train, and what holds back the next change of that."""

    active: list[int]
    """Their indexes, in the order of their ranks."""
    short_since: datetime | None = None
    """Since when one of them has had no room."""
    grown_at: datetime | None = None
    """When the job last grew, unless it has shrunk since."""
    flaps: int = 0
    """Times in a row that it shrank soon after growing."""
    grow_after: datetime | None = None
    """It does not grow until then."""
    floor: Floor | None = None
    """Set once it has run out of memory or scratch on fewer."""
    overloaded: dict[str, int] = Field(default_factory=dict)
    """Each worker's attempt at that time, until the job trains on more. They may all run out alike."""
    estimate: Floor | None = None
    """The ranks' latest, which stands while no tracker can tell it."""


class Ledger(Record):
    """The operator's own bookkeeping. Its fields are not a public interface."""

    tracker: int = 0
    """The tracker's current attempt."""
    workers: list[int] = Field(default_factory=list)
    """Each worker's current attempt, by index. Scaling down does not shorten it."""
    started: list[str] = Field(default_factory=list)
    """The replicas whose current attempt has been seen to exist."""
    assembled: list[int] = Field(default_factory=list)
    """The workers whose current attempt has run together with all that the job needs, and so holds rows."""
    trained_on: int | None = None
    """The latest value of `activeWorkers` other than 0."""
    elasticity: Elasticity | None = None
    key_id: str | None = None
    """Names the key that the job's token is derived from."""
    token_renewed_at: int | None = None
    """The tracker's first attempt with that token, if the job has had another before."""
    recovery: Recovery | None = None
    losses: list[Loss] = Field(default_factory=list)
    """The latest failures of replicas, oldest first."""
    crashes: int = 0
    """Recoveries counted against `backoffLimit`."""
    loss_round: int | None = None
    """The rounds that were finished, in all trials, when the latest recovery began."""
    repeats: int = 0
    """Recoveries in a row that began with no round finished since the one before."""
    memory_kills: int = 0
    """How many recoveries of that row began with a kill for memory."""
    not_before: datetime | None = None
    """Nothing is started until then."""
    incomplete_since: datetime | None = None
    """Since when some workers have held nodes while other replicas wait for one."""
    give_backs: int = 0
    """Times the workers were given back since they last all ran."""
    suspending_since: datetime | None = None
    """When the suspension in progress began."""
    uploaded: bool | None = None
    """Whether the tracker has stored all of `spec.upload`."""
    leave_by: datetime | None = None
    """Workers of a finished job may take until then to exit by themselves, which keeps their logs."""
    held_failure: HeldFailure | None = None
    failed_with: str | None = None
    """While the job is failed, a digest of the settings whose change retries it."""
    retries: int = 0
    """Times the job has gone on after it had failed."""
    ending_stored: bool = False
    """Whether a tracker stored a failure, which one of those retries must pass over."""
