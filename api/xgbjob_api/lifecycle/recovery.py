"""Replacing lost members: what counts as a restart, when to back off, and when to give up."""

from xgbjob_api.ledger import Recovery
from xgbjob_api.lifecycle.clock import after, stamp
from xgbjob_api.lifecycle.failures import Blame, ReplicaFailure, diagnose
from xgbjob_api.lifecycle.phase import shorten
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.protocol.report import Failure, Stage
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import RunPolicy

LONGEST_BACKOFF = 60


def backoff_seconds(repeats: int) -> int:
    return min(1 << min(repeats - 1, 10), LONGEST_BACKOFF) if repeats else 0


def recover(table: ReplicaTable, policy: RunPolicy, rounds_done: int) -> tuple[ReplicaTable, int] | Failure:
    """The roster with every lost member replaced and the recoveries that began, or why the job fails."""
    begun = 0
    while losses := [
        loss for replica_id in table.wanted if (loss := diagnose(table, replica_id, policy.stall_timeout))
    ]:
        for loss in losses:
            if loss.blame is Blame.MANIFEST:
                return Failure(reason=loss.reason, message=loss.message)
        for loss in losses:
            recovery = table.ledger.recovery
            if recovery is None or loss.id.name in recovery.replaced:
                table, recovery = _begin(table, loss, rounds_done)
                begun += 1
            crashes = table.ledger.crashes
            table = _account(table, recovery, loss)
            if table.ledger.crashes > max(crashes, policy.backoff_limit):
                limit = f"runPolicy.backoffLimit is {policy.backoff_limit}, and this is crash {crashes + 1}"
                return Failure(reason=Reason.BACKOFF_LIMIT_EXCEEDED, message=f"{limit}: {loss.message}")
        table = table.advance(loss.id for loss in losses)
    return (table.note(recovery=None) if is_whole(table) else table), begun


def is_whole(table: ReplicaTable) -> bool:
    """Whether the current attempts of all workers, and no others, are at work."""
    report = table.report
    if report is None or report.stage is not Stage.WORKING:
        return False
    return {(r.index, r.attempt) for r in table.ranks} == {(w.index, w.attempt) for w in table.workers}


def _begin(table: ReplicaTable, loss: ReplicaFailure, rounds_done: int) -> tuple[ReplicaTable, Recovery]:
    ledger, now = table.ledger, table.seen.now
    repeats = 0 if ledger.loss_round is None or rounds_done > ledger.loss_round else ledger.repeats + 1
    not_before = after(now, backoff_seconds(repeats)) if repeats else ledger.not_before
    recovery = Recovery(since=stamp(now), reason=loss.reason, message=shorten(loss.message))
    return table.note(repeats=repeats, loss_round=rounds_done, not_before=not_before), recovery


def _account(table: ReplicaTable, recovery: Recovery, loss: ReplicaFailure) -> ReplicaTable:
    """Members that go down together cost one crash, so that a wide job gets as many tries as a narrow one."""
    ledger = table.ledger
    counts = loss.blame is Blame.CRASH or (loss.blame is Blame.UNKNOWN and ledger.repeats > 0)
    return table.note(
        crashes=ledger.crashes + (counts and not recovery.counted),
        recovery=recovery.replace(
            replaced=[*recovery.replaced, loss.id.name], counted=recovery.counted or counts
        ),
    )
