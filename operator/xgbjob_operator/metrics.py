"""The fleet's and the controller's Prometheus series. Those of single jobs are in `status/series.py`."""

from datetime import datetime

from prometheus_client import Counter, Gauge, Histogram

from xgbjob_api.job import XGBoostJob
from xgbjob_api.status import JobStatus, Phase

_WAITS = (1, 2, 3, 5, 8, 13, 20, 30, 60, 120, 300, 600, 1800, 3600, 14400)

FINISHED = Counter("xgbjob_jobs_finished", "Jobs that have ended.", ["namespace", "outcome", "reason"])
GPU_SECONDS = Counter("xgbjob_gpu_seconds", "Time for which GPUs were held, times GPUs.", ["namespace"])
PENDING = Histogram("xgbjob_pending_duration_seconds", "From a job's start until it runs.", buckets=_WAITS)
FIRST_ROUND = Histogram(
    "xgbjob_first_round_duration_seconds", "From a job's start to its first round.", buckets=_WAITS
)
RECOVERY = Histogram(
    "xgbjob_recovery_duration_seconds", "From a lost pod until all workers are at work again.", buckets=_WAITS
)

LEADER = Gauge("xgbjob_operator_leader", "Whether this replica is the one that reconciles.")
QUEUE_DEPTH = Gauge("xgbjob_operator_queue_depth", "Jobs that wait to be reconciled.")
RECONCILE = Histogram("xgbjob_operator_reconcile_duration_seconds", "The time that one reconcile takes.")
RECONCILE_ERRORS = Counter("xgbjob_operator_reconcile_errors", "Reconciles that failed and are retried.")
API_REQUESTS = Counter(
    "xgbjob_operator_api_requests",
    "API requests but watches. Code 0 is no answer.",
    ["method", "resource", "code"],
)
API_ERRORS = Counter("xgbjob_operator_api_errors", "API requests with no answer, or with 401, 429 or 5xx.")
TRACKER_ERRORS = Counter("xgbjob_operator_tracker_errors", "Calls that a running tracker did not answer.")


def record_transition(job: XGBoostJob, after: JobStatus, now: datetime) -> None:
    """Counts a change of status. It is called once `after` is stored, so nothing is counted twice."""
    before = job.status
    if after.phase.finished and not before.phase.finished:
        FINISHED.labels(job.metadata.namespace, after.phase.value, after.reason or after.phase.value).inc()
    working = after.phase in (Phase.RUNNING, Phase.SUCCEEDED)
    if before.ledger.recovery and not after.ledger.recovery and working:
        RECOVERY.observe((now - before.ledger.recovery.since).total_seconds())
    if after.start_time and before.rounds_done == 0:
        elapsed = (now - after.start_time).total_seconds()
        if before.phase is Phase.PENDING and working:
            PENDING.observe(elapsed)
        if after.rounds_done > 0:
            FIRST_ROUND.observe(elapsed)
