"""`status`: what the operator and `xgbjob run` say about a job."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.ledger import Ledger
from xgbjob_api.text import Printable, PrintableLines
from xgbjob_api.window import Window


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    RECOVERING = "Recovering"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"

    @property
    def finished(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED)


class Condition(Record):
    """One aspect of the state."""

    type: str
    """The aspect."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: Printable
    """The cause, in one word."""
    message: PrintableLines = ""
    """The cause, in one sentence."""
    last_transition_time: datetime
    """When `status` last changed."""
    observed_generation: int | None = None
    """The generation of the spec that this was derived from."""


class Progress(Record):
    """How far training has come."""

    round: int = 0
    """Rounds finished."""
    rounds: int = 0
    """Rounds asked for."""
    eta_seconds: int | None = None
    """The time left, at the pace of recent rounds."""
    earlier_rounds: int | None = None
    """In a job with trials, the rounds before the trial or the final training that `round` is of. The end of
    each trial counts as one more."""

    @property
    def all_rounds(self) -> int:
        """The rounds finished in all trials, which unlike `round` does not start over."""
        return (self.earlier_rounds or 0) + self.round


class BestTrial(Record):
    """The trial that has scored best so far."""

    trial: int
    """Its number, from 1."""
    score: float
    """Its value of the metric, on the validation rows."""
    rounds: int
    """The rounds after which it had that score."""
    params: dict[Printable, Any] = Field(default_factory=dict)
    """The parameters in which it differs from `train.params`."""


class Tuning(Record):
    """How far the search has come."""

    metric: Printable
    """The metric that it improves."""
    trials: int
    """The trials that it will have, as far as is known."""
    done: int = 0
    """The trials that have ended, in whatever way."""
    pruned: int = 0
    """Those of them that were ended early."""
    failed: int = 0
    """Those of them whose parameters did not work."""
    best: BestTrial | None = None
    summary: str = ""
    """The trials as `kubectl get` shows them, such as `12/60`."""

    @property
    def searching(self) -> bool:
        return self.done < self.trials


class RankStatus(Record):
    """One XGBoost process."""

    rank: int
    """Its rank in the collective."""
    pod: str | None = None
    """Its pod."""
    pid: int | None = None
    """Its process, under `xgbjob run`."""
    rows: int | None = None
    """Its shard of the training rows, or of the rows to score."""
    device: Printable | None = None
    """The device that XGBoost really uses."""


class PartyStatus(Record):
    """One party of a federated job."""

    name: str
    """Its name."""
    state: Literal["Joined", "Awaited"]
    """Whether the tracker hears from it."""
    external: bool = False
    """Whether it runs outside the cluster."""
    rows: int | None = None
    """Its training rows."""


class TrackerStatus(Record):
    """The current tracker."""

    pod: str | None = None
    """Its pod."""
    pid: int | None = None
    """Its process, under `xgbjob run`."""


class Images(Record):
    """The images, resolved once and used for every replacement pod."""

    worker: str
    """The workers' image."""
    tracker: str
    """The tracker's image."""
    pull_secrets: list[str] | None = None
    """The Secrets that the chart names for pulling them."""


class CheckpointStatus(Record):
    """The newest checkpoint."""

    round: int
    """The rounds that it holds."""
    uri: str
    """Where it is."""
    time: datetime
    """When it was written."""


class Resumption(Record):
    """The latest time that training went on after a break, or from an earlier job's checkpoints."""

    round: int
    """The rounds that it already had."""
    id: str
    """Differs each time."""


class ModelStatus(Record):
    """The published model."""

    uri: str
    """Where it is."""
    sha256: str
    """The SHA-256 of the file."""
    trees_sha256: str | None = None
    """The SHA-256 of its intercept, splits and leaves, which the number of workers does not change."""
    best_iteration: int | None = None
    """The 0-based round that early stopping cut it at."""
    threshold: float | None = None
    """The score from which it predicts the positive class, if `train.threshold` gave it one."""


class Verdict(StrEnum):
    PROMOTED = "Promoted"
    KEPT = "Kept"
    INCOMPARABLE = "Incomparable"
    UNWRITABLE = "Unwritable"


class Promotion(Record):
    """How the job's model, the challenger, fared against the current one, the champion."""

    verdict: Verdict
    """`Promoted`: it became the current model. `Kept`: the champion stays, since the challenger is not better
    by `minGain`. `Incomparable`: the champion stays, since it could not be scored alike. `Unwritable`: the
    challenger has won, but could not be stored in `to`."""
    message: Printable = ""
    """The verdict and its cause, in one sentence."""
    metric: Printable
    """What they were compared by."""
    challenger_score: float | None = None
    """The job's own value of the metric, if that is finite."""
    champion_score: float | None = None
    """The champion's value on the same rows, if there was a champion and that is finite."""
    to: str
    """The folder that names the current model."""
    model: str | None = None
    """The folder in `to` that holds the job's model, if it was promoted."""
    champion: str | None = None
    """The folder in `to` that holds the champion, if there was one."""

    @property
    def promoted(self) -> bool:
        return self.verdict is Verdict.PROMOTED


class ResultStatus(Record):
    """What a function returned or raised, as a pickle."""

    sha256: str
    """Its SHA-256, which is checked before it is loaded."""
    config_map: str | None = None
    """The ConfigMap that holds the traceback, and the pickle unless that is in `function.storage`."""


class TrackingStatus(Record):
    """The job's run in MLflow."""

    run_id: Printable
    """Its ID."""
    url: Printable
    """Its page, under `spec.tracking.mlflow.uri`."""
    version: Printable | None = None
    """The version of `registerAs` that the job's model has become."""


def watched_text(key: str | None, metrics: Mapping[str, float | None]) -> str | None:
    """The metric that matters most, with its value, as `status.watched` shows it."""
    value = metrics.get(key or "")
    return None if value is None else f"{key}={value:.5g}"


class Usage(Record):
    """What the job's pods have held on their nodes, through all suspensions and retries."""

    time: datetime
    """When they last came to hold more or less. The seconds are counted until then."""
    cpu_seconds: float = 0
    """The CPUs that they requested, times the seconds that they held them."""
    gpu_seconds: int = 0
    """The same for their GPUs."""
    cpus: float = 0
    """The CPUs that they have held since."""
    gpus: int = 0
    """The GPUs that they have held since."""


class JobStatus(Record):
    """The job's state, written by the operator."""

    phase: Phase = Phase.PENDING
    """Where the job is in its life."""
    reason: Printable | None = None
    """The cause in one word, whenever the job waits, recovers or has failed."""
    message: PrintableLines | None = None
    """The cause in one sentence."""
    conditions: list[Condition] = Field(default_factory=list)
    """Standard conditions, for `kubectl wait`."""
    observed_generation: int | None = None
    """The generation of the spec that this status was derived from."""
    observed_retry: int | None = None
    """The value of `runPolicy.retry` that this status was derived from."""
    progress: Progress | None = None
    tuning: Tuning | None = None
    metrics: dict[Printable, float] = Field(default_factory=dict)
    """The latest round's metrics; at the end, the saved model's. Non-finite values are left out."""
    watched: Printable | None = None
    """The metric that `kubectl get` shows, with its value. Until a tuned job ends, the best trial's."""
    positive_class: Printable | None = None
    """With two classes, the one that the model gives the probability of, such as `fraud` or `above 15`."""
    rows: dict[str, int] = Field(default_factory=dict)
    """Rows used: `train`, `validation` and `test`."""
    as_of: datetime | None = None
    """The time that filters with `last` count back from: when the job was scheduled, or else created."""
    windows: list[Window] | None = None
    """What each of those filters keeps."""
    workers: list[RankStatus] = Field(default_factory=list)
    """The ranks."""
    parties: list[PartyStatus] | None = None
    """In a federated job, who has joined and who is awaited."""
    tracker: TrackerStatus | None = None
    replicas: int = 0
    """Worker pods, for `kubectl scale`."""
    active_workers: int = 0
    """The workers that train or score now. With `minWorkers` they may be fewer than `spec.workers`."""
    restarts: int = 0
    """Recoveries so far."""
    usage: Usage | None = None
    images: Images | None = None
    defaults: dict[str, Any] | None = None
    """The chart's `jobs.defaults` as they were when the job started. They lie under `spec`."""
    cluster_assigns_ids: bool | None = None
    """Whether the job's pods leave their user and group ids to the cluster, as OpenShift demands."""
    checkpoint: CheckpointStatus | None = None
    resumed: Resumption | None = None
    model: ModelStatus | None = None
    promotion: Promotion | None = None
    result: ResultStatus | None = None
    tracking: TrackingStatus | None = None
    output: str | None = None
    """The folder that holds the results."""
    warnings: list[Printable] = Field(default_factory=list)
    """What the job did differently from what the manifest says, or cannot promise."""
    start_time: datetime | None = None
    """When the job started, or was last resumed or retried."""
    completion_time: datetime | None = None
    """When the job succeeded or failed."""
    ledger: Ledger = Field(default_factory=Ledger)

    @property
    def rounds_done(self) -> int:
        """The measure of a job's work, which goes on growing from one trial to the next."""
        return self.progress.all_rounds if self.progress else 0

    @property
    def position(self) -> str:
        """What follows a round's number in a message to say which training it is of, if there are several."""
        tuning = self.tuning
        if tuning is None:
            return ""
        return f" of trial {tuning.done + 1}" if tuning.searching else " of the final training"
