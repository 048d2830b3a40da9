"""Builds the Events that tell of a change in a job's status."""

from datetime import datetime

from xgbjob_api.cronjob import Schedule
from xgbjob_api.job import XGBoostJob
from xgbjob_api.reasons import OUTAGES, Reason
from xgbjob_api.status import JobStatus, Phase, Verdict
from xgbjob_api.text import printable
from xgbjob_operator.kube import Body
from xgbjob_operator.resources import names

_ORDINARY = (
    None,
    Reason.STARTING,
    Reason.LOADING,
    Reason.QUEUED,
    Reason.RECORDING,
    Reason.RETRYING,
    Reason.SUSPENDING,
    Reason.SUSPENDED,
)
_VERDICTS = {
    Verdict.PROMOTED: ("Promoted", False),
    Verdict.KEPT: ("ChampionKept", False),
    Verdict.INCOMPARABLE: ("NotPromoted", True),
    Verdict.UNWRITABLE: ("NotPromoted", True),
}
"""The Event's reason, and whether it is a warning."""


def between(job: XGBoostJob, after: JobStatus, now: datetime) -> list[Body]:
    """The Events from the job's stored status to `after`. Their reason is the new phase, or else reason."""
    before = job.status
    changes: list[tuple[str, str, bool]] = []
    summary = ": ".join(filter(None, [after.reason, after.message])) or f"the job is {after.phase}"
    if after.phase is Phase.SUCCEEDED and after.output:
        summary = f"the results are in {printable(after.output)}"
    is_warning = after.reason not in _ORDINARY
    if after.phase is not before.phase or after.restarts > before.restarts:
        changes.append((after.phase.value, summary, is_warning))
    elif after.reason and after.reason not in (before.reason, Reason.STARTING):
        changes.append((after.reason, after.message or after.reason, is_warning))
    if (resumed := after.resumed) and resumed != before.resumed:
        words = f"resumed from round {resumed.round}" if resumed.round else "started again from round 0"
        changes.insert(0 if after.phase.finished else len(changes), ("Resumed", words, False))
    if (was := before.ledger.trained_on or job.spec.size) != (size := after.ledger.trained_on or was):
        round_ = after.progress.round if after.progress else 0
        words = f"training on {size} of {job.spec.size} workers from round {round_}{after.position}"
        changes.append(("Resized", words, False))
    if (promotion := after.promotion) and promotion != before.promotion:
        reason, needs_attention = _VERDICTS[promotion.verdict]
        changes.append((reason, promotion.message, needs_attention))
    changes += [("Warning", warning, True) for warning in after.warnings if warning not in before.warnings]
    known = {(condition.type, condition.reason) for condition in before.conditions}
    changes += [
        (condition.reason, condition.message, True)
        for condition in after.conditions
        if condition.reason in OUTAGES and (condition.type, condition.reason) not in known
    ]
    return [event(job, now, *item) for item in changes]


def event(job: XGBoostJob | Schedule, now: datetime, reason: str, message: str, is_warning: bool) -> Body:
    meta, moment = job.metadata, now.strftime("%Y-%m-%dT%H:%M:%SZ")
    subject = {"name": meta.name, "namespace": meta.namespace, "uid": meta.uid}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        # Names that sort by time keep the Events of one second in order.
        "metadata": {
            "generateName": f"{names.stem(job)}.{round(now.timestamp() * 1000):x}",
            "namespace": meta.namespace,
        },
        "involvedObject": {"apiVersion": job.api_version, "kind": job.kind, **subject},
        "type": "Warning" if is_warning else "Normal",
        "reason": reason,
        "message": message,
        "source": {"component": "xgbjob-operator"},
        "firstTimestamp": moment,
        "lastTimestamp": moment,
        "count": 1,
    }
