"""Decides a job's next status, and what to start and stop, from the job and what exists.

A supervisor may die between applying a decision and storing its status. Two rules make that harmless. A
replica is stopped only when the *stored* ledger has moved past it, so a failure can be seen until it has been
counted. And a replica that was started shows so by its attempt.
"""

from collections.abc import Iterable
from datetime import datetime

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle import (
    changeover,
    completion,
    conditions,
    elasticity,
    exhaustion,
    losses,
    parties,
    progress,
    recovery,
    retries,
    startup_timeout,
    suspend,
    tracking,
    upload,
)
from xgbjob_api.lifecycle.clock import after, stamp
from xgbjob_api.lifecycle.observation import Decision, Observation
from xgbjob_api.lifecycle.phase import UNREACHABLE_SECONDS, PhaseReason, describe, shorten
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.protocol.report import Directive, Failure, Report
from xgbjob_api.reasons import Reason
from xgbjob_api.status import JobStatus, Phase


def decide(job: XGBoostJob, seen: Observation) -> Decision:
    """What to do about a job now. `job.status` must be the stored status."""
    if job.metadata.deletion_timestamp:
        return Decision(job.status)
    stored = ReplicaTable.open(job.status.ledger, job.spec.size, seen, job.spec.external_parties)
    if retries.is_asked(job):  # Nothing starts until this is stored, since new pods are told of the retry.
        return Decision(_next_status(job, *retries.begin(job.status, stored, seen.now)), recheck_in=0)
    if job.status.phase.finished:
        return _clean_up(job, stored)

    job = upload.before_suspension(job)
    status = progress.copy_report(job.status, seen.report)
    if held := stored.ledger.held_failure:
        table, phase_reason = tracking.release(job, stored, held)
    else:
        status, table, phase_reason = _apply_policies(job, status, stored)
        table, phase_reason = tracking.hold(job, table, exhaustion.advise(job, status, table, phase_reason))
    status = _next_status(job, status, table, phase_reason)
    stoppable = [replica for replica in seen.replicas if not changeover.is_spared(table, replica)]
    stop = list(filter(stored.is_former, stoppable))
    if status.phase.finished:
        return Decision(status, stop=stop, recheck_in=0)

    policy = job.spec.run_policy
    suspending = suspend.applies(stored, policy)
    may_start = not suspending and table.ledger.not_before is None and not table.ledger.held_failure
    directive = Directive(
        worker_states=table.worker_states(),
        leaving=changeover.leaving_workers(table) if job.spec.changes_over else [],
        active=[worker.index for worker in table.active] if table.ledger.elasticity else None,
        suspend=suspending,
        stall_timeout_seconds=policy.stall_timeout,
        watch_script=bool(job.spec.script and policy.stall_timeout_seconds),
        losses=table.ledger.losses,
        failure=tracking.told(held),
    )
    more_to_stop = sum(map(table.is_former, stoppable)) > len(stop)
    resuming = status.phase is Phase.SUSPENDED and not policy.suspend and status != job.status
    upload_changed = status.ledger.uploaded != job.status.ledger.uploaded
    startable = upload.startable(job, table) if may_start and not upload_changed else []
    start = [replica_id for replica_id in startable if not table.replica(replica_id)]
    at_once = more_to_stop or resuming or upload_changed or table.ledger.held_failure != held
    return Decision(
        status,
        start=start,
        together=elasticity.together(table, job.min_workers, start),
        stop=stop,
        directive=None if suspending and not table.replica(table.tracker) else directive,
        recheck_in=0 if at_once else _next_change(job, status, table),
    )


def _apply_policies(
    job: XGBoostJob, status: JobStatus, table: ReplicaTable
) -> tuple[JobStatus, ReplicaTable, PhaseReason]:
    """Applies the policies, in order of precedence."""
    policy, now = job.spec.run_policy, table.seen.now
    if ending := completion.reported_outcome(table.report):
        ending = ending if table.seen.local else upload.with_advice(ending, job.spec)
        return (
            status,
            table.note(leave_by=after(now, completion.EXIT_SECONDS)),
            retries.explain_ending(table, ending),
        )
    if suspend.applies(table, policy):
        return status, *suspend.suspend(table, status.phase)

    status = status.replace(start_time=status.start_time or stamp(now))
    if failure := table.seen.terminal_error or completion.deadline_exceeded(status, policy, now):
        return status, table, completion.failed(failure)
    if table.ledger.not_before and table.ledger.not_before <= now:
        table = table.note(not_before=None)
    table = upload.track(table.retire(table.surplus), job.spec)
    table = losses.record(table, policy.stall_timeout)
    outcome = recovery.recover(table, policy, status.rounds_done)
    if isinstance(outcome, Failure):
        return status, table, completion.failed(outcome)
    table, begun = outcome
    table, absences = parties.recover_external(table)
    begun += absences
    table = elasticity.resize(table, job.min_workers, policy)
    essential, timeout = elasticity.essential(table, job.min_workers), policy.startup_timeout_seconds
    table = startup_timeout.release_if_stuck(table, essential, timeout, job.metadata.uid or "")
    status = elasticity.warn(status.replace(restarts=status.restarts + begun), job, table)
    return status, table, elasticity.explain(table, job.min_workers, describe(table, status.phase))


def _next_status(
    job: XGBoostJob, status: JobStatus, table: ReplicaTable, phase_reason: PhaseReason
) -> JobStatus:
    """Puts the phase, the replicas and the ledger into the status."""
    phase, now = phase_reason.phase, table.seen.now
    if phase.finished:
        table = table.note(recovery=None)
    if status.progress and (phase is not Phase.RUNNING or phase_reason.reason not in (None, Reason.SHRUNK)):
        status = status.replace(progress=status.progress.replace(eta_seconds=None))
    workers = [table.replica(replica_id) for replica_id in table.workers]
    status = progress.name_replicas(status, table, job.spec.rank_resources.ranks).replace(
        phase=phase,
        reason=phase_reason.reason,
        message=phase_reason.message and shorten(phase_reason.message),
        parties=parties.statuses(job.spec.federated, table, phase),
        replicas=0 if phase.finished else sum(not replica.gone for replica in workers if replica),
        start_time=None if phase is Phase.SUSPENDED else status.start_time,
        completion_time=stamp(now) if phase.finished else None,
    )
    status, table = progress.count_active(status, table)
    return _acknowledge(job, status.replace(ledger=table.close()), table.report, now)


def _acknowledge(job: XGBoostJob, status: JobStatus, report: Report | None, now: datetime) -> JobStatus:
    """Notes which spec the status is for, also in its conditions: `kubectl wait` ignores stale ones."""
    failed_with = retries.shape(job.spec) if status.phase is Phase.FAILED else None
    status = status.replace(
        observed_generation=job.metadata.generation,
        observed_retry=job.spec.run_policy.retry,
        ledger=status.ledger.replace(failed_with=failed_with),
    )
    return status.replace(conditions=conditions.derive(status, report, now))


def _clean_up(job: XGBoostJob, table: ReplicaTable) -> Decision:
    """The decision for a job whose stored status is final."""
    policy, now = job.spec.run_policy, table.seen.now
    expiry = completion.expiry(job.status, policy)
    return Decision(
        _acknowledge(job, job.status, None, job.status.completion_time or now),
        stop=completion.replicas_to_clean(table, policy),
        delete_job=expiry is not None and expiry <= now,
        recheck_in=min(_waits([expiry, table.ledger.leave_by], now), default=None),
    )


def _next_change(job: XGBoostJob, status: JobStatus, table: ReplicaTable) -> float | None:
    """Seconds until a timeout or a back-off ends, if any is running."""
    policy, seen = job.spec.run_policy, table.seen
    essential = elasticity.essential(table, job.min_workers)
    moments = [
        table.ledger.not_before,
        table.ledger.held_failure.until if table.ledger.held_failure else None,
        completion.deadline(status, policy),
        startup_timeout.deadline(table, essential, policy.startup_timeout_seconds),
        *suspend.deadlines(table),
        *elasticity.deadlines(table, policy),
    ]
    waits = _waits(moments, seen.now)
    tolerated = policy.stall_timeout if seen.tracker_reachable else UNREACHABLE_SECONDS
    if 0 < seen.silent_for < tolerated:
        waits.append(tolerated - seen.silent_for)
    return min(waits, default=None)


def _waits(moments: Iterable[datetime | None], now: datetime) -> list[float]:
    return [(moment - now).total_seconds() for moment in moments if moment and moment > now]
