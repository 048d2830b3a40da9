"""`status.conditions`, for `kubectl wait` and health checks."""

from datetime import datetime

from xgbjob_api.lifecycle import tracking
from xgbjob_api.lifecycle.clock import stamp
from xgbjob_api.lifecycle.phase import shorten
from xgbjob_api.protocol.report import Report
from xgbjob_api.reasons import Reason
from xgbjob_api.status import Condition, JobStatus, Phase

CHECKPOINT_HEALTHY = "CheckpointHealthy"
"""False with the reason `CheckpointFailed`, true with `CheckpointWritten`, and absent before either."""
TRACKING_HEALTHY = "TrackingHealthy"
"""Whether MLflow has all that the job has done so far. Absent until the server has been tried."""
FINISHED = "Finished"
"""True once the job has succeeded or failed, with that phase as its reason."""

_PHASES = (Phase.RUNNING, Phase.SUSPENDED, Phase.SUCCEEDED, Phase.FAILED)


def derive(status: JobStatus, report: Report | None, now: datetime) -> list[Condition]:
    """The conditions of a status. Each keeps its transition time for as long as it stays true or false."""
    before = {condition.type: condition for condition in status.conditions}

    def condition(kind: str, holds: bool, reason: str, message: str = "") -> Condition:
        earlier = before.get(kind)
        unchanged = earlier is not None and (earlier.status == "True") == holds
        return Condition(
            type=kind,
            status="True" if holds else "False",
            reason=reason,
            message=message,
            last_transition_time=earlier.last_transition_time if earlier and unchanged else stamp(now),
            observed_generation=status.observed_generation,
        )

    conditions = [
        condition(phase.value, True, status.reason or phase.value, status.message or "")
        if phase is status.phase
        else condition(phase.value, False, status.phase.value)
        for phase in _PHASES
    ]
    ending = (status.message or "") if status.phase.finished else ""
    conditions.append(condition(FINISHED, status.phase.finished, status.phase.value, ending))
    if report and report.checkpoint_error:
        error = shorten(report.checkpoint_error)
        conditions.append(condition(CHECKPOINT_HEALTHY, False, Reason.CHECKPOINT_FAILED, error))
    elif report and report.checkpoint:
        conditions.append(condition(CHECKPOINT_HEALTHY, True, Reason.CHECKPOINT_WRITTEN))
    elif CHECKPOINT_HEALTHY in before:
        conditions.append(before[CHECKPOINT_HEALTHY].replace(observed_generation=status.observed_generation))
    if health := tracking.health(status, report):
        conditions.append(condition(TRACKING_HEALTHY, *health))
    elif TRACKING_HEALTHY in before:
        conditions.append(before[TRACKING_HEALTHY].replace(observed_generation=status.observed_generation))
    return conditions
