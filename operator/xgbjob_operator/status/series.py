"""The Prometheus series of single jobs. They are made at each scrape, so a deleted job's go with it."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from xgbjob_api.protocol.report import Report, split_metric
from xgbjob_api.status import JobStatus, Phase
from xgbjob_operator import metrics


@dataclass(frozen=True)
class JobView:
    """What a job's series are made from."""

    namespace: str
    name: str
    status: JobStatus
    """The latest, even if it has not been written yet."""
    report: Report | None
    gpus: int


_Samples = Iterable[tuple[tuple[str, ...], float | None]]

_PLAIN = {
    "round": ("status.rounds_done", "Rounds finished."),
    "rounds": ("status.progress.rounds", "Rounds asked for."),
    "eta_seconds": ("status.progress.eta_seconds", "The time left, at the pace of recent rounds."),
    "restarts_total": ("status.restarts", "Recoveries so far."),
    "gpus": ("gpus", "GPUs that the job holds."),
    "workers": ("status.replicas", "Worker pods."),
    "start_timestamp_seconds": ("status.start_time", "When the job started, or was last resumed."),
    "last_checkpoint_timestamp_seconds": (
        "status.checkpoint.time",
        "When the newest checkpoint was written.",
    ),
    "round_duration_seconds": ("report.round_seconds", "The mean duration of recent rounds."),
    "checkpoint_size_bytes": ("report.checkpoint.size_bytes", "The size of the newest checkpoint."),
    "checkpoint_duration_seconds": ("report.checkpoint.seconds", "How long the newest checkpoint took."),
}
_LABELLED: dict[str, tuple[str, list[str], Callable[[JobView], _Samples]]] = {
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


class JobSeries(Collector):
    """Collects the series of every job that the leader has reconciled, and counts their GPU-seconds."""

    def __init__(self) -> None:
        self._jobs: dict[str, JobView] = {}
        self._billed: dict[str, float] = {}

    def show(self, uid: str, view: JobView) -> None:
        self._bill(uid)
        self._jobs[uid] = view

    def forget(self, uid: str) -> None:
        self._bill(uid)
        self._jobs.pop(uid, None)
        del self._billed[uid]

    def clear(self) -> None:
        for uid in list(self._jobs):
            self.forget(uid)

    def bill_gpus(self) -> None:
        """Brings GPU-seconds up to now."""
        for uid in self._jobs:
            self._bill(uid)

    def _bill(self, uid: str) -> None:
        now, job = time.monotonic(), self._jobs.get(uid)
        if job:
            metrics.GPU_SECONDS.labels(job.namespace).inc(job.gpus * (now - self._billed[uid]))
        self._billed[uid] = now

    def collect(self) -> Iterator[Metric]:
        """Makes the series, maybe in another thread. A job that was made again can briefly be here twice."""
        jobs = {(job.namespace, job.name): job for job in self._jobs.copy().values()}
        for name, (path, text) in _PLAIN.items():
            yield _family(name, text, [], ((key, _value(job, path)) for key, job in jobs.items()))
        for name, (text, labels, samples_of) in _LABELLED.items():
            samples = ((key + own, value) for key, job in jobs.items() for own, value in samples_of(job))
            yield _family(name, text, labels, samples)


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
