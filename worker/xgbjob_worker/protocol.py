"""What ranks and their tracker tell each other. Both come from one release, so this can change freely.

Every request is a POST. 200 answers it; 204 says "not yet, ask again"; 409 says that the rank's view is out
of date, and its next heartbeat's answer will say how; 410 tells the rank to exit.
"""

from enum import IntEnum, StrEnum
from typing import Any, Self

from pydantic import ConfigDict, Field

from xgbjob_api.base import Record
from xgbjob_api.ledger import Floor
from xgbjob_api.protocol.report import CallResult, Failure, Step
from xgbjob_api.sizing import Needs
from xgbjob_worker.fingerprint import Fingerprint

ROUTE_PREFIX = "/v1/"
RANK_HEADER = "X-Xgbjob-Rank"
TRACKER_HEADER = "X-Xgbjob-Tracker"
LONG_POLL_SECONDS = 1.0


class Dismissed(Exception):
    """The rank should exit: the job has ended, or its worker has been replaced."""


class Message(Record):
    """The body of a request or an answer, as JSON that may hold NaN and infinities."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    def encode(self) -> bytes:
        return self.model_dump_json().encode()


class RankId(Message):
    """Identifies one process of one rank. A restart gives another."""

    index: int
    attempt: int
    ranks_per_worker: int
    rank: int
    """Its rank while the job has all of its workers. That tells it from all others, whatever its `Place`."""
    pid: int


class Place(Message):
    """A rank among so many, which decides a shard. Ranks move up when an elastic job lacks a worker."""

    rank: int
    world: int


class Activity(StrEnum):
    """What a rank is doing."""

    WAITING = "waiting"
    LOADING = "loading"
    BUILDING = "building"
    """Making matrices, and replaying the trees of a resumed model."""
    BOOSTING = "boosting"
    SCORING = "scoring"


class Changeover(IntEnum):
    """How near the running generation is to making way for the next. Ranks act on the highest of theirs."""

    NONE = 0
    EXPECTED = 1
    """Others are getting ready. Write a checkpoint, so that little is left to pass on."""
    DUE = 2
    """Stop at the end of this round."""


class HeartbeatResponse(Message):
    """The tracker's answer to a heartbeat: the rank's current instructions."""

    tracker: str = ""
    """Differs for every tracker process, so that a rank notices a replacement."""
    world: int = 0
    """How many ranks the job should have; 0 while the tracker does not know."""
    rank: int | None = None
    """Which of them this one is. None while it has no part."""
    shrunk: bool = False
    """Whether the job is to train on fewer workers than it asks for."""
    ended: int = 0
    """Generations up to this number are over."""
    changeover: Changeover = Changeover.NONE
    leave: bool = False
    """Send the rounds that you hold, and exit."""
    probe: dict[int, tuple[str, int]] = Field(default_factory=dict)
    """The generation has stalled: say which of these ranks you cannot reach."""

    @property
    def place(self) -> Place | None:
        return None if self.rank is None else Place(rank=self.rank, world=self.world)


class Preload(Message):
    """How a rank's try has ended to load the shard of another place while it trains."""

    place: Place
    loaded: bool
    """False if it must stop training first."""


class HeartbeatRequest(Message):
    """A rank's sign of life, sent by a thread of its own however busy the rank is."""

    instructions: HeartbeatResponse
    """The latest that it has. The answer is held back until they change."""
    activity: Activity = Activity.WAITING
    generation: int | None = None
    """The generation whose communicator it is inside."""
    connecting: bool = False
    """Whether it is setting NCCL up, which takes no work."""
    sketch_bins: int = 0
    """While it exchanges its sketch over NCCL, how many bins all columns may have."""
    checks: int = 0
    """Rises with each batch that it bins, and each round that it replays or grows, inside a generation."""
    round: int = 0
    rounds: int = 0
    """How many there will be, where only the rank knows."""
    round_seconds: float | None = None
    metrics: dict[str, float] = Field(default_factory=dict)
    cpu_seconds: float = 0
    """Used by all threads but the one that sends heartbeats. On a GPU, only by those that call XGBoost."""
    memory_bytes: int = 0
    device: str | None = None
    preload: Preload | None = None
    address: tuple[str, int] | None = None
    """Where its peers can probe it."""
    unreachable: list[int] | None = None


class NextStep(Message):
    """What a rank is about to do, and what it estimates that the job needs."""

    step: Step
    needs: Needs | None = None
    floor: Floor | None = None
    """The fewest workers like its own on which the job fits."""
    rough: bool = True
    """Whether those go by the files' sizes, and not by rows that it has read."""


class LoadResult(Message):
    """What a rank knows once it has read its shard."""

    fingerprint: Fingerprint
    """Covers all that decides the result, so that no job takes up another's state."""
    ranks: int
    """How many ranks have work. The others sit out."""
    communicator: bool = True
    """Whether they need the tracker to start one."""
    rows: dict[str, int] = Field(default_factory=dict)
    own_rows: int | None = None
    watched: str | None = None
    positive_class: str | None = None
    layout_bound: str | None = None
    """Why other workers may grow other trees, if they may."""
    warnings: list[str] = Field(default_factory=list)


class Handover(Message):
    """Says that a rank is outside any generation, and how many finished rounds it holds."""

    round: int
    error: str | None = None
    """The communication error that broke its last generation."""


class Generation(Message):
    """One attempt to do the job with one set of processes."""

    number: int
    ranks: int
    rabit: dict[str, str | int]
    """The arguments that join this generation's communicator. Empty for a single rank."""
    changes_over: bool = False
    """Whether it can go on while the next gets ready, and then stop at a round's end."""


class Champion(Message):
    """The current model in `promote.to`, as the ranks of one generation get it."""

    number: int = 0
    """That of the pointer's value. 0 if there is none."""
    model: str = ""
    """Its folder inside `to`."""
    sha256: str = ""
    problem: str | None = None
    """Why it cannot be read."""

    def pack(self, schema: bytes = b"", model: bytes = b"") -> bytes:
        return b"\n".join([self.encode(), b"%d" % len(schema), schema + model])

    @classmethod
    def unpack(cls, packed: bytes) -> tuple[Self, bytes, bytes]:
        """Also gives its schema.json and its model file."""
        head, size, files = packed.split(b"\n", 2)
        return cls.model_validate_json(head), files[: int(size)], files[int(size) :]


class Comparison(Message):
    """The job's model and the champion, scored on the same rows."""

    metric: str
    challenger_score: float
    champion: Champion
    champion_score: float | None = None
    """None if there is no champion, or an obstacle."""
    obstacle: str | None = None
    """Why the champion has no score that means the same."""


class Signature(Message):
    """The columns that a model takes, and those that it gives, each with MLflow's name for its type."""

    inputs: list[str]
    outputs: dict[str, str]


class TaskResult(Message):
    """A rank's result. The job's is rank 0's, with the files of all ranks."""

    metrics: dict[str, float] = Field(default_factory=dict)
    rows: dict[str, int] | None = None
    """Replaces the counts that were given on loading."""
    round: int = 0
    best_iteration: int | None = None
    trees_sha256: str | None = None
    threshold: float | None = None
    comparison: Comparison | None = None
    parts: list[str] = Field(default_factory=list)
    """The files under `predictions/` that this rank answers for, in whichever generation it wrote them."""
    written: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each file that it wrote in this generation, which the rank fills in."""
    warnings: list[str] = Field(default_factory=list)
    data_schema: dict[str, Any] | None = None
    """Becomes schema.json."""
    signature: Signature | None = None
    """That of the MLflow model folder."""
    details: dict[str, Any] = Field(default_factory=dict)
    """Further entries of report.json."""
    answer: CallResult | None = None
    failure: Failure | None = None
    """A function's exception. It ends the job, since the other ranks may be waiting for this one."""
    xgboost: str | None = None
    """Its version. The rank fills in this and the next two, since a job can end between two heartbeats."""
    device: str | None = None
    memory_bytes: int = 0
