"""Suspending: the tracker writes a checkpoint, and then every member goes."""

from datetime import datetime

from xgbjob_api.lifecycle.clock import after, stamp
from xgbjob_api.lifecycle.observation import State
from xgbjob_api.lifecycle.phase import Standing
from xgbjob_api.lifecycle.replicas import Roster
from xgbjob_api.protocol.report import Stage
from xgbjob_api.spec import RunPolicy
from xgbjob_api.status import Phase

CHECKPOINT_SECONDS = 30
"""The wait for the checkpoint."""
DEPARTURE_SECONDS = 90
"""The whole wait, for a pod on a dead node never finishes terminating."""


def applies(roster: Roster, policy: RunPolicy) -> bool:
    """A suspension that has begun is seen through, because a suspended tracker does not go on."""
    halted = roster.report is not None and roster.report.stage is Stage.SUSPENDED
    return policy.suspend or halted or roster.ledger.suspending_since is not None


def suspend(roster: Roster, phase: Phase) -> tuple[Roster, Standing]:
    now, members = roster.seen.now, roster.seen.members
    since = roster.ledger.suspending_since or stamp(now)
    roster = roster.catch_up()
    if _is_checkpointing(roster) and now < after(since, CHECKPOINT_SECONDS):
        return roster.note(suspending_since=since), Standing(phase, "Suspending", "writing a checkpoint")
    roster = roster.retire(roster.slots).note(recovery=None, not_before=None, incomplete_since=None)
    patient = phase is not Phase.SUSPENDED and now < after(since, DEPARTURE_SECONDS)
    if any(patient or not member.gone for member in members):
        leaving = Standing(phase, "Suspending", "stopping the tracker and the workers")
        return roster.note(suspending_since=since), leaving
    done = Standing(Phase.SUSPENDED, "Suspended", "set spec.runPolicy.suspend to false to go on")
    return roster.note(suspending_since=None, give_backs=0), done


def patience_ends(roster: Roster) -> list[datetime]:
    since = roster.ledger.suspending_since
    return [after(since, CHECKPOINT_SECONDS), after(since, DEPARTURE_SECONDS)] if since else []


def _is_checkpointing(roster: Roster) -> bool:
    halted = roster.report is not None and roster.report.stage is Stage.SUSPENDED
    return roster.state(roster.tracker) is State.RUNNING and not halted
