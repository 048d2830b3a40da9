"""`runPolicy.backoffLimit`: replaces failed replicas, counts restarts, backs off, and gives up."""

from xgbjob_api.ledger import Recovery
from xgbjob_api.lifecycle import floor
from xgbjob_api.lifecycle.clock import after, stamp
from xgbjob_api.lifecycle.failures import Cause, ReplicaFailure, diagnose, killed_for_memory, overran_scratch
from xgbjob_api.lifecycle.phase import shorten
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.protocol.report import Failure, Stage
from xgbjob_api.reasons import Reason
from xgbjob_api.retry import Backoff
from xgbjob_api.spec import RunPolicy

BACKOFF = Backoff(1, 60)
"""The wait before a replacement, when no round was finished since the recovery before."""
MEMORY_KILLS = 3
"""The kills for memory, with no round finished between them, that fail a job whatever `backoffLimit` is."""


def recover(table: ReplicaTable, policy: RunPolicy, rounds_done: int) -> tuple[ReplicaTable, int] | Failure:
    """The table with every failed replica replaced and how many recoveries began, or why the job fails."""
    if overran := overran_scratch(table):
        if (excused := floor.excuse_late(table, overran)) is None:
            return Failure(reason=overran[0].reason, message=overran[0].message)
        table = excused
    begun = 0
    while failures := [
        failure
        for replica_id in table.wanted
        if (failure := diagnose(table, replica_id, policy.stall_timeout))
    ]:
        table, failures = floor.excuse(table, failures)
        for failure in failures:
            if failure.cause is Cause.SPEC:
                return Failure(reason=failure.reason, message=failure.message)
        for failure in failures:
            recovery = table.ledger.recovery
            if recovery is None or failure.id.name in recovery.replaced:
                table, recovery = _begin(table, failure, rounds_done)
                begun += 1
            crashes = table.ledger.crashes
            table = _count(table, recovery, failure)
            given_up = table.ledger.crashes > max(crashes, policy.backoff_limit)
            hopeless = table.ledger.memory_kills >= MEMORY_KILLS
            if hopeless or (given_up and failure.reason == Reason.OOM_KILLED):
                return Failure(reason=Reason.OOM_KILLED, message=failure.message)
            if given_up:
                limit = f"runPolicy.backoffLimit is {policy.backoff_limit}, which allows no further restart"
                return Failure(reason=Reason.BACKOFF_LIMIT_EXCEEDED, message=f"{limit}: {failure.message}")
        table = table.advance(failure.id for failure in failures)
    return (table.note(recovery=None) if _all_working(table) else table), begun


def _all_working(table: ReplicaTable) -> bool:
    """Whether the current attempts of all active workers, and no others, are at work."""
    report = table.report
    if report is None or report.stage is not Stage.WORKING:
        return False
    return {(r.index, r.attempt) for r in table.ranks} == {(w.index, w.attempt) for w in table.active}


def _begin(table: ReplicaTable, failure: ReplicaFailure, rounds_done: int) -> tuple[ReplicaTable, Recovery]:
    """Begins a recovery, with a back-off if no round was finished since the one before."""
    ledger, now = table.ledger, table.seen.now
    repeats = 0 if ledger.loss_round is None or rounds_done > ledger.loss_round else ledger.repeats + 1
    not_before = after(now, BACKOFF.delay(repeats)) if repeats else ledger.not_before
    recovery = Recovery(since=stamp(now), reason=failure.reason, message=shorten(failure.message))
    killed = failure.cause is not Cause.INFRASTRUCTURE and killed_for_memory(table.replica(failure.id))
    kills = (ledger.memory_kills if repeats else 0) + killed
    table = table.note(repeats=repeats, memory_kills=kills, loss_round=rounds_done, not_before=not_before)
    return table, recovery


def _count(table: ReplicaTable, recovery: Recovery, failure: ReplicaFailure) -> ReplicaTable:
    """Adds a failure to its recovery, which counts as one crash at most, however many replicas it has."""
    ledger = table.ledger
    counts = failure.cause is Cause.CRASH or (failure.cause is Cause.UNKNOWN and ledger.repeats > 0)
    return table.note(
        crashes=ledger.crashes + (counts and not recovery.counted),
        recovery=recovery.replace(
            replaced=[*recovery.replaced, failure.id.name], counted=recovery.counted or counts
        ),
    )
