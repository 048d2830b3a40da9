"""Replacing lost members: what counts as a restart, when to back off, and when to give up."""

from xgbjob_api.ledger import Recovery
from xgbjob_api.lifecycle.clock import after, stamp
from xgbjob_api.lifecycle.failures import Blame, Loss, diagnose
from xgbjob_api.lifecycle.phase import shorten
from xgbjob_api.lifecycle.replicas import Roster
from xgbjob_api.protocol.report import Failure, Stage
from xgbjob_api.spec import RunPolicy

LONGEST_BACKOFF = 60


def backoff_seconds(repeats: int) -> int:
    return min(1 << min(repeats - 1, 10), LONGEST_BACKOFF) if repeats else 0


def recover(roster: Roster, policy: RunPolicy, rounds_done: int) -> tuple[Roster, int] | Failure:
    """The roster with every lost member replaced and the recoveries that began, or why the job fails."""
    begun = 0
    while losses := [
        loss for slot in roster.wanted if (loss := diagnose(roster, slot, policy.stall_timeout))
    ]:
        for loss in losses:
            if loss.blame is Blame.MANIFEST:
                return Failure(reason=loss.reason, message=loss.message)
        for loss in losses:
            recovery = roster.ledger.recovery
            if recovery is None or loss.slot.name in recovery.replaced:
                roster, recovery = _begin(roster, loss, rounds_done)
                begun += 1
            crashes = roster.ledger.crashes
            roster = _account(roster, recovery, loss)
            if roster.ledger.crashes > max(crashes, policy.backoff_limit):
                limit = f"runPolicy.backoffLimit is {policy.backoff_limit}, and this is crash {crashes + 1}"
                return Failure(reason="BackoffLimitExceeded", message=f"{limit}: {loss.message}")
        roster = roster.advance(loss.slot for loss in losses)
    return (roster.note(recovery=None) if is_whole(roster) else roster), begun


def is_whole(roster: Roster) -> bool:
    """Whether the current attempts of all workers, and no others, are at work."""
    report = roster.report
    if report is None or report.stage is not Stage.WORKING:
        return False
    return {(r.index, r.attempt) for r in roster.ranks} == {(w.index, w.attempt) for w in roster.workers}


def _begin(roster: Roster, loss: Loss, rounds_done: int) -> tuple[Roster, Recovery]:
    ledger, now = roster.ledger, roster.seen.now
    repeats = 0 if ledger.loss_round is None or rounds_done > ledger.loss_round else ledger.repeats + 1
    not_before = after(now, backoff_seconds(repeats)) if repeats else ledger.not_before
    recovery = Recovery(since=stamp(now), reason=loss.reason, message=shorten(loss.message))
    return roster.note(repeats=repeats, loss_round=rounds_done, not_before=not_before), recovery


def _account(roster: Roster, recovery: Recovery, loss: Loss) -> Roster:
    """Members that go down together cost one crash, so that a wide job gets as many tries as a narrow one."""
    ledger = roster.ledger
    counts = loss.blame is Blame.CRASH or (loss.blame is Blame.UNKNOWN and ledger.repeats > 0)
    return roster.note(
        crashes=ledger.crashes + (counts and not recovery.counted),
        recovery=recovery.replace(
            replaced=[*recovery.replaced, loss.slot.name], counted=recovery.counted or counts
        ),
    )
