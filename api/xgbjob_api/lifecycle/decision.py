"""From a job and what exists, to its next status and what to start and stop.

A supervisor may die between applying a decision and storing its status. Two habits make that harmless:
a member is stopped only when the *stored* ledger has moved past it, so the evidence of a loss outlives
any unstored count of it; and what is started shows by its attempt that it was.
"""

from collections.abc import Iterable
from datetime import datetime

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle import completion, conditions, parties, progress, recovery, startup_timeout, suspend
from xgbjob_api.lifecycle.clock import after, stamp
from xgbjob_api.lifecycle.observation import Decision, Observation
from xgbjob_api.lifecycle.phase import UNREACHABLE_SECONDS, Standing, describe, shorten
from xgbjob_api.lifecycle.replicas import Roster
from xgbjob_api.protocol.report import Directive, Failure
from xgbjob_api.status import JobStatus, Phase


def decide(job: XGBoostJob, seen: Observation) -> Decision:
    """`job.status` must be the stored status."""
    if job.metadata.deletion_timestamp:
        return Decision(job.status)
    stored = Roster.open(job.status.ledger, job.spec.size, seen, job.spec.outside)
    if job.status.phase.finished:
        return _clean_up(job, stored)

    status, roster, standing = _step(job, progress.absorb(job.status, seen.report), stored)
    status = _publish(job, status, roster, standing)
    stop = [member for member in seen.members if stored.is_former(member)]
    if status.phase.finished:
        return Decision(status, stop=stop, recheck_in=0)

    policy = job.spec.run_policy
    suspending = suspend.applies(stored, policy)
    may_start = not suspending and roster.ledger.not_before is None
    directive = Directive(
        seats=roster.seats(),
        suspend=suspending,
        stall_timeout_seconds=policy.stall_timeout,
        watch_script=bool(job.spec.script and policy.stall_timeout_seconds),
    )
    unstopped = sum(map(roster.is_former, seen.members)) > len(stop)
    resuming = status.phase is Phase.SUSPENDED and not policy.suspend and status != job.status
    return Decision(
        status,
        start=[slot for slot in roster.wanted if may_start and not roster.member(slot)],
        stop=stop,
        directive=None if suspending and not roster.member(roster.tracker) else directive,
        recheck_in=0 if unstopped or resuming else _next_change(job, status, roster),
    )


def _step(job: XGBoostJob, status: JobStatus, roster: Roster) -> tuple[JobStatus, Roster, Standing]:
    """Applies the policies, in order of precedence."""
    policy, now = job.spec.run_policy, roster.seen.now
    if verdict := completion.verdict(roster.report):
        return status, roster.note(leave_by=after(now, completion.LEAVING_SECONDS)), verdict
    if suspend.applies(roster, policy):
        return status, *suspend.suspend(roster, status.phase)

    status = status.replace(start_time=status.start_time or stamp(now))
    if failure := roster.seen.refusal or completion.overdue(status, policy, now):
        return status, roster, completion.failed(failure)
    if roster.ledger.not_before and roster.ledger.not_before <= now:
        roster = roster.note(not_before=None)
    roster = roster.retire(roster.surplus)
    outcome = recovery.recover(roster, policy, status.rounds_done)
    if isinstance(outcome, Failure):
        return status, roster, completion.failed(outcome)
    roster, begun = outcome
    roster, absences = parties.notice_absence(roster)
    begun += absences
    roster = startup_timeout.give_back_if_stuck(
        roster, policy.startup_timeout_seconds, job.metadata.uid or ""
    )
    return status.replace(restarts=status.restarts + begun), roster, describe(roster, status.phase)


def _publish(job: XGBoostJob, status: JobStatus, roster: Roster, standing: Standing) -> JobStatus:
    phase, now = standing.phase, roster.seen.now
    if phase.finished:
        roster = roster.note(recovery=None)
    if status.progress and (phase is not Phase.RUNNING or standing.reason):
        status = status.replace(progress=status.progress.replace(eta_seconds=None))
    workers = [roster.member(slot) for slot in roster.workers]
    status = progress.name_members(status, roster, job.spec.rank_resources.ranks).replace(
        phase=phase,
        reason=standing.reason,
        message=standing.message and shorten(standing.message),
        observed_generation=job.metadata.generation,
        parties=parties.attendance(job.spec.federated, roster, phase),
        replicas=0 if phase.finished else sum(not member.gone for member in workers if member),
        start_time=None if phase is Phase.SUSPENDED else status.start_time,
        completion_time=stamp(now) if phase.finished else None,
        ledger=roster.close(),
    )
    return status.replace(conditions=conditions.derive(status, roster.report, now))


def _clean_up(job: XGBoostJob, roster: Roster) -> Decision:
    policy, now = job.spec.run_policy, roster.seen.now
    expiry = completion.expiry(job.status, policy)
    return Decision(
        job.status.replace(observed_generation=job.metadata.generation),
        stop=completion.leftovers(roster, policy),
        delete_job=expiry is not None and expiry <= now,
        recheck_in=min(_waits([expiry, roster.ledger.leave_by], now), default=None),
    )


def _next_change(job: XGBoostJob, status: JobStatus, roster: Roster) -> float | None:
    policy, seen = job.spec.run_policy, roster.seen
    moments = [
        roster.ledger.not_before,
        completion.deadline(status, policy),
        startup_timeout.patience_ends(roster, policy.startup_timeout_seconds),
        *suspend.patience_ends(roster),
    ]
    waits = _waits(moments, seen.now)
    tolerated = policy.stall_timeout if seen.tracker_reachable else UNREACHABLE_SECONDS
    if 0 < seen.silent_for < tolerated:
        waits.append(tolerated - seen.silent_for)
    return min(waits, default=None)


def _waits(moments: Iterable[datetime | None], now: datetime) -> list[float]:
    return [(moment - now).total_seconds() for moment in moments if moment and moment > now]
