"""The Prometheus series of single jobs. They are made at each scrape, from the latest view of each job."""

import re
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Self

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import Role
from xgbjob_api.protocol.report import Report, split_metric
from xgbjob_api.quantity import amount
from xgbjob_api.status import JobStatus, Phase, Verdict
from xgbjob_operator import metrics
from xgbjob_operator.observed.children import Pod
from xgbjob_operator.status import usage

LASTING_SECONDS = 300
"""How long a deleted job's failure and seconds are still served."""
MOST_DELETED = 10_000


@dataclass(frozen=True)
class JobView:
    """What a job's series are made from."""

    namespace: str
    name: str
    status: JobStatus
    """The latest, even if it is not written yet. Only `usage` is as stored, for a successor to go on from."""
    report: Report | None
    gpus: int
    uid: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    memory_limits: Mapping[str, float] = field(default_factory=dict)
    """By role."""
    desired_workers: int = 0
    cpu_seconds: float = 0
    gpu_seconds: float = 0

    @classmethod
    def of(cls, job: XGBoostJob, report: Report | None, pods: Collection[Pod]) -> Self:
        """The view of a job. Its pods know their limits best: a template or a LimitRange may set one."""
        meta, asked = job.metadata, job.spec.resources.memory
        limits = {Role.WORKER.value: amount(asked)} if asked else {}
        for pod in sorted(pods, key=lambda pod: pod.replica.id.attempt):
            if pod.memory_limit:
                limits[pod.replica.id.role.value] = pod.memory_limit
        gpus = sum(pod.gpus for pod in pods)
        view = cls(meta.namespace or "", meta.name, job.status, report, gpus, meta.uid or "")
        return replace(view, labels=meta.labels or {}, memory_limits=limits, desired_workers=job.spec.size)

    @property
    def round(self) -> int:
        return self.status.progress.round if self.status.progress else 0

    def counted(self, before: "JobView | None") -> Self:
        """The view with its seconds up to now, and never below those that may have been served `before`."""
        if self.status.usage is None:
            return self
        now, floor = usage.at(self.status.usage, datetime.now(UTC)), before or self
        return replace(
            self,
            cpu_seconds=max(now.cpu_seconds, floor.cpu_seconds),
            gpu_seconds=max(now.gpu_seconds, floor.gpu_seconds),
        )


_Samples = Iterable[tuple[tuple[str, ...], float | None]]
_Series = dict[str, tuple[str, list[str], Callable[[JobView], _Samples]]]
"""By name: the help text, the further labels, and what gives a job's samples."""

_PLAIN = {
    "round": ("round", "Rounds finished. It starts over with each trial."),
    "all_rounds": ("status.rounds_done", "Rounds finished in all trials and the final training."),
    "rounds": ("status.progress.rounds", "Rounds asked for."),
    "eta_seconds": ("status.progress.eta_seconds", "The time left, at the pace of recent rounds."),
    "trials": ("status.tuning.trials", "Trials asked for."),
    "trials_done": ("status.tuning.done", "Trials that have ended, in whatever way."),
    "trials_pruned": ("status.tuning.pruned", "Trials that were ended early."),
    "trials_failed": ("status.tuning.failed", "Trials whose parameters did not work."),
    "best_trial": ("status.tuning.best.trial", "The number of the best trial so far."),
    "restarts_total": ("status.restarts", "Recoveries so far."),
    "gpus": ("gpus", "GPUs that the job holds."),
    "workers": ("status.replicas", "Worker pods."),
    "active_workers": ("status.active_workers", "Workers that train or score."),
    "desired_workers": ("desired_workers", "Workers asked for."),
    "start_timestamp_seconds": ("status.start_time", "When the job started, or was last resumed."),
    "last_checkpoint_timestamp_seconds": (
        "status.checkpoint.time",
        "When the newest checkpoint was written.",
    ),
    "round_duration_seconds": ("report.round_seconds", "The mean duration of recent rounds."),
    "checkpoint_size_bytes": ("report.checkpoint.size_bytes", "The size of the newest checkpoint."),
    "checkpoint_duration_seconds": ("report.checkpoint.seconds", "How long the newest checkpoint took."),
}
_LABELLED: _Series = {
    "phase": (
        "1 for the phase that the job is in.",
        ["phase"],
        lambda job: (((phase.value,), phase is job.status.phase) for phase in Phase),
    ),
    "eval_metric": (
        "The latest round's metrics; at the end, the saved model's.",
        ["dataset", "metric"],
        lambda job: ((split_metric(key), value) for key, value in job.status.metrics.items()),
    ),
    "best_score": (
        "The best trial's value of the metric that the search improves.",
        ["dataset", "metric"],
        lambda job: (
            [(split_metric(tuning.metric), tuning.best.score)]
            if (tuning := job.status.tuning) and tuning.best
            else []
        ),
    ),
    "promotion": (
        "1 for the verdict on the job's model, once it has one.",
        ["verdict"],
        lambda job: (
            [((verdict.value,), verdict is promotion.verdict) for verdict in Verdict]
            if (promotion := job.status.promotion)
            else []
        ),
    ),
    "promotion_score": (
        "The challenger's and the champion's value of the metric that they were compared by.",
        ["model", "dataset", "metric"],
        lambda job: (
            [
                (("challenger", *split_metric(promotion.metric)), promotion.challenger_score),
                (("champion", *split_metric(promotion.metric)), promotion.champion_score),
            ]
            if (promotion := job.status.promotion)
            else []
        ),
    ),
    "worker_rows": (
        "The rows in a rank's shard.",
        ["rank"],
        lambda job: (((str(rank.rank),), rank.rows) for rank in job.status.workers),
    ),
    "worker_memory_bytes": (
        "A rank's peak resident memory.",
        ["rank"],
        lambda job: (((str(rank.rank),), rank.memory_bytes) for rank in (job.report or Report()).ranks),
    ),
}
_ACCOUNTED: _Series = {
    "reason": (
        "1 for the reason that the job waits, recovers or has failed, if it has one.",
        ["reason"],
        lambda job: [((job.status.reason,), 1)] if job.status.reason else [],
    ),
    "memory_limit_bytes": (
        "The memory limit of one pod.",
        ["role"],
        lambda job: (((role,), limit) for role, limit in job.memory_limits.items()),
    ),
}
"""Series that also have the labels that the installation has chosen."""
_LASTING: _Series = {
    "cpu_seconds_total": (
        "CPUs that the job's pods requested, times the seconds that they held them.",
        ["uid"],
        lambda job: [((job.uid,), job.cpu_seconds)],
    ),
    "gpu_seconds_total": (
        "GPUs of the job's pods, times the seconds that they held them.",
        ["uid"],
        lambda job: [((job.uid,), job.gpu_seconds)],
    ),
    "failure_timestamp_seconds": (
        "When the job failed.",
        ["uid", "reason"],
        lambda job: (
            [((job.uid, job.status.reason or ""), _value(job, "status.completion_time"))]
            if job.status.phase is Phase.FAILED
            else []
        ),
    ),
}
"""Those have the chosen labels too, and outlast their job, which a TTL may delete before any scrape."""


def series_label(key: str) -> str:
    """The name that a job's label has in a series, as kube-state-metrics spells it."""
    return "label_" + re.sub("([a-z0-9])([A-Z])", r"\1_\2", re.sub("[^A-Za-z0-9_]", "_", key)).lower()


class JobSeries(Collector):
    """Collects the series of every job that the leader has reconciled, and counts their GPU-seconds."""

    def __init__(self, job_labels: Iterable[str] = ()) -> None:
        """`job_labels` are the keys of those labels of jobs that series get. Raises ValueError on a clash."""
        self._chosen: dict[str, str] = {}
        for key in job_labels:
            if (other := self._chosen.setdefault(series_label(key), key)) != key:
                raise ValueError(f"{other} and {key} would both be called {series_label(key)}")
        self._jobs: dict[str, JobView] = {}
        self._billed: dict[str, float] = {}
        self._deleted: deque[tuple[float, JobView]] = deque(maxlen=MOST_DELETED)
        """Each deleted job, and until when its lasting series are served."""

    def show(self, uid: str, view: JobView) -> None:
        self._bill(uid)
        self._jobs[uid] = view.counted(self._jobs.get(uid))

    def forget(self, uid: str) -> None:
        self._bill(uid)
        del self._billed[uid]
        if job := self._jobs.pop(uid, None):
            ending = job.status.model_dump(include={"phase", "reason", "completion_time"})
            last = replace(job.counted(job), status=JobStatus.model_validate(ending), report=None)
            self._deleted.append((time.monotonic() + LASTING_SECONDS, last))

    def clear(self) -> None:
        """Leaves the series to the next leader, but for those of deleted jobs, which it cannot know."""
        for uid in self._jobs:
            self._bill(uid)
        self._jobs, self._billed = {}, {}

    def catch_up(self) -> None:
        """Brings all seconds up to now, and drops the jobs that were deleted long ago."""
        for uid, job in self._jobs.items():
            self.show(uid, job)
        while self._deleted and self._deleted[0][0] < time.monotonic():
            self._deleted.popleft()

    def _bill(self, uid: str) -> None:
        now, job = time.monotonic(), self._jobs.get(uid)
        if job:
            metrics.GPU_SECONDS.labels(job.namespace).inc(job.gpus * (now - self._billed[uid]))
        self._billed[uid] = now

    def collect(self) -> Iterator[Metric]:
        """Makes the series, maybe in another thread. A job that was made again can briefly be here twice."""
        present = list(self._jobs.copy().values())
        jobs = {(job.namespace, job.name): job for job in present}
        for name, (path, text) in _PLAIN.items():
            yield _family(name, text, [], ((key, _value(job, path)) for key, job in jobs.items()))
        for name, (text, labels, samples_of) in _LABELLED.items():
            samples = ((key + own, value) for key, job in jobs.items() for own, value in samples_of(job))
            yield _family(name, text, labels, samples)
        yield from self._with_chosen_labels(_ACCOUNTED, list(jobs.values()))
        yield from self._with_chosen_labels(_LASTING, [*(job for _, job in self._deleted.copy()), *present])

    def _with_chosen_labels(self, series: _Series, jobs: list[JobView]) -> Iterator[Metric]:
        chosen = self._chosen.values()
        keys = [(job.namespace, job.name, *(job.labels.get(key, "") for key in chosen)) for job in jobs]
        for name, (text, labels, samples_of) in series.items():
            pairs = zip(keys, jobs, strict=True)
            samples = ((key + own, value) for key, job in pairs for own, value in samples_of(job))
            yield _family(name, text, [*self._chosen, *labels], samples)


def _value(job: JobView, path: str) -> float | None:
    """The number at a dotted path in the view, or None if anything on the way is not known yet."""
    value: Any = job
    for name in path.split("."):
        if (value := getattr(value, name)) is None:
            return None
    return value.timestamp() if isinstance(value, datetime) else float(value)


def _family(name: str, text: str, labels: list[str], samples: _Samples) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"xgbjob_job_{name}", text, labels=["namespace", "name", *labels])
    for values, value in dict(samples).items():
        if value is not None:
            family.add_metric(values, value)
    return family
