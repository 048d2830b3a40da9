"""Giving workers back when the rest do not come, so that two half-placed jobs cannot block each other."""

import hashlib
from datetime import datetime

from xgbjob_api.lifecycle.clock import after, stamp
from xgbjob_api.lifecycle.observation import State
from xgbjob_api.lifecycle.replicas import Roster

LONGEST_DELAY = 300


def retry_seconds(uid: str, give_backs: int) -> int:
    """Differs between jobs and between tries, which breaks a tie between rivals."""
    span = min(5 << min(give_backs, 10), LONGEST_DELAY)
    return 2 + int.from_bytes(hashlib.sha256(f"{uid}/{give_backs}".encode()).digest()[:4]) % span


def patience_ends(roster: Roster, timeout: int) -> datetime | None:
    since = roster.ledger.incomplete_since
    return since and after(since, timeout)


def give_back_if_stuck(roster: Roster, timeout: int, uid: str) -> Roster:
    now = roster.seen.now
    if all(roster.state(slot) is State.RUNNING for slot in roster.wanted):
        return roster.note(incomplete_since=None, give_backs=0)
    if not _is_incomplete(roster):
        return roster.note(incomplete_since=None)
    since = roster.ledger.incomplete_since or stamp(now)
    if now < after(since, timeout):
        return roster.note(incomplete_since=since)
    give_backs = roster.ledger.give_backs + 1
    return roster.retire(roster.workers).note(
        incomplete_since=None,
        give_backs=give_backs,
        not_before=after(now, retry_seconds(uid, give_backs)),
        recovery=None,
    )


def _is_incomplete(roster: Roster) -> bool:
    waiting = (State.UNPLACED, None) if roster.seen.obstacle else (State.UNPLACED,)
    holds = any(roster.state(slot) in (State.STARTING, State.RUNNING) for slot in roster.workers)
    return holds and any(roster.state(slot) in waiting for slot in roster.wanted)
