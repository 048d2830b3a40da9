"""The phase of a job that is under way, and the reason it waits."""

from dataclasses import dataclass

from xgbjob_api.lifecycle import parties
from xgbjob_api.lifecycle.observation import State
from xgbjob_api.lifecycle.replicas import Roster
from xgbjob_api.protocol.report import Stage
from xgbjob_api.status import Phase
from xgbjob_api.text import printable_lines

LONGEST_MESSAGE = 1100
"""Room for a sentence of ours, and the 1024 characters of a script's failure file."""
UNREACHABLE_SECONDS = 10


@dataclass(frozen=True)
class Standing:
    phase: Phase
    reason: str | None = None
    message: str | None = None


def shorten(message: str) -> str:
    """Fits a message for status: escaped, and with both ends, since a traceback ends with its cause."""
    message = printable_lines(message)
    if len(message) <= LONGEST_MESSAGE:
        return message
    half = (LONGEST_MESSAGE - len(" ... ")) // 2
    return f"{message[:half]} ... {message[-half:]}"


def describe(roster: Roster, before: Phase) -> Standing:
    ledger = roster.ledger
    stage = roster.report.stage if roster.report else Stage.GATHERING
    hindrance = _hindrance(roster)
    retry = ledger.not_before and f"trying again at {ledger.not_before:%H:%M:%S %Z}"
    if ledger.recovery:
        reason, detail = hindrance or (ledger.recovery.reason, retry or "replacing it")
        return Standing(Phase.RECOVERING, reason, f"{ledger.recovery.message}; {detail}")
    if retry and ledger.give_backs:
        message = "not every pod was scheduled within runPolicy.startupTimeoutSeconds"
        return Standing(Phase.PENDING, "StartupTimeout", f"{message}; gave the workers back, {retry}")
    under_way = before in (Phase.RUNNING, Phase.RECOVERING)
    if hindrance:
        return Standing(Phase.RUNNING if under_way else Phase.PENDING, *hindrance)
    if stage is Stage.LOADING:
        return Standing(Phase.RUNNING, "Loading", "the workers are loading the data")
    if stage is Stage.WORKING or (under_way and roster.report is None):
        return Standing(Phase.RUNNING)
    running = sum(roster.state(slot) is State.RUNNING for slot in roster.workers)
    message = f"{running} of {len(roster.workers)} workers have started"
    return Standing(Phase.RUNNING if under_way else Phase.PENDING, "Starting", message)


def _hindrance(roster: Roster) -> tuple[str, str] | None:
    seen = roster.seen
    if seen.obstacle:
        return seen.obstacle.reason, seen.obstacle.message
    for slot in roster.wanted:
        member = roster.member(slot)
        if member and member.reason and member.state in (State.UNPLACED, State.STARTING):
            return member.reason, f"{slot.name}: {member.message or member.reason}"
    if not seen.tracker_reachable and seen.silent_for >= UNREACHABLE_SECONDS:
        return (
            "TrackerUnreachable",
            "the tracker runs, but the operator cannot reach it: check the network policies between them",
        )
    return parties.awaited(roster)
