"""Whether a member is lost, and who is to blame."""

import signal
from dataclasses import dataclass
from enum import Enum, auto

from xgbjob_api.lifecycle.observation import Member, Role, Slot, State
from xgbjob_api.lifecycle.replicas import Roster
from xgbjob_api.protocol.launch import EXIT_DISMISSED, EXIT_TERMINATED

_SIGNALS = {128 + number: number.name for number in signal.Signals}
_MORE_MEMORY = {
    Role.WORKER: "raise spec.resources.memory, add workers, or set spec.data.externalMemory",
    Role.TRACKER: "it holds the whole model, so raise the memory limit in spec.trackerTemplate",
}
_OWN_MEMORY = {
    Role.WORKER: "set spec.resources.memory",
    Role.TRACKER: "raise the memory request in spec.trackerTemplate",
}


class Blame(Enum):
    INFRASTRUCTURE = auto()
    """Never counts against `backoffLimit`."""
    UNKNOWN = auto()
    """Counts when it happens again before a round is finished, so that nothing loops forever."""
    CRASH = auto()
    """Always counts."""
    MANIFEST = auto()
    """Would happen again, so it fails the job."""


@dataclass(frozen=True)
class Loss:
    slot: Slot
    blame: Blame
    reason: str
    message: str


def diagnose(roster: Roster, slot: Slot, stall_timeout: int) -> Loss | None:
    member = roster.member(slot)
    if member is None:
        if roster.was_started(slot):
            return Loss(slot, Blame.INFRASTRUCTURE, "Deleted", f"{slot.name} was deleted")
        return None
    loss = _death(member) or _accusation(roster, slot) or _silence(roster, slot, stall_timeout)
    if loss is None and roster.was_succeeded(slot):
        return Loss(slot, Blame.INFRASTRUCTURE, "Replaced", f"{slot.name} was replaced")
    return loss


def _death(member: Member) -> Loss | None:
    slot, code = member.slot, member.exit_code
    words = f": {member.message}" if member.message else ""
    if member.state is State.LOST:
        return Loss(slot, Blame.INFRASTRUCTURE, member.reason or "Lost", f"{slot.name} was lost{words}")
    if member.state is not State.EXITED:
        return None
    if member.reason == "OOMKilled":
        return _out_of_memory(member)
    if code == EXIT_TERMINATED:
        return Loss(slot, Blame.INFRASTRUCTURE, "Terminated", f"{slot.name} was told to stop (SIGTERM)")
    if code == EXIT_DISMISSED:
        # The tracker names a dismissed worker as a culprit if it still needs it.
        early = Loss(slot, Blame.UNKNOWN, "Exited", "the tracker exited before the job had ended")
        return early if slot.role is Role.TRACKER else None
    how = f"was killed by {_SIGNALS[code]}" if code in _SIGNALS else f"exited with code {code}"
    return Loss(slot, Blame.CRASH, "Crashed", f"{slot.name} {how}{words}")


def _out_of_memory(member: Member) -> Loss:
    slot = member.slot
    if member.memory_limit is None:
        message = f"{slot.name} was killed when its node ran out of memory: {_OWN_MEMORY[slot.role]}"
        return Loss(slot, Blame.CRASH, "OOMKilled", message)
    message = f"{slot.name} went over its memory limit of {member.memory_limit}: {_MORE_MEMORY[slot.role]}"
    return Loss(slot, Blame.MANIFEST, "OOMKilled", message)


def _accusation(roster: Roster, slot: Slot) -> Loss | None:
    if slot.role is Role.WORKER and roster.report:
        for culprit in roster.report.culprits:
            # A later attempt is one that the tracker was told of by a supervisor that then died.
            if culprit.index == slot.index and culprit.attempt >= slot.attempt:
                return Loss(slot, Blame.UNKNOWN, culprit.reason, culprit.message)
    return None


def _silence(roster: Roster, slot: Slot, stall_timeout: int) -> Loss | None:
    seen = roster.seen
    if slot == roster.tracker and seen.tracker_reachable and seen.silent_for >= stall_timeout:
        return Loss(slot, Blame.UNKNOWN, "Silent", f"the tracker has not answered for {stall_timeout} s")
    return None
