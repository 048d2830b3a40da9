"""The parties of a federated job: who has joined, and what the loss of an outside one means.

No supervisor can replace an outside party. The job waits for it, and that costs no retry.
"""

from xgbjob_api.ledger import Recovery
from xgbjob_api.lifecycle.clock import stamp
from xgbjob_api.lifecycle.replicas import Roster
from xgbjob_api.spec import Federated
from xgbjob_api.status import PartyStatus, Phase


def notice_absence(roster: Roster) -> tuple[Roster, int]:
    """Begins a recovery if the tracker has lost an outside party. Also returns how many began."""
    culprits = roster.report.culprits if roster.report else []
    lost = next((culprit for culprit in culprits if culprit.index in roster.outside), None)
    if lost is None or roster.ledger.recovery:
        return roster, 0
    message = f"the party {roster.outside[lost.index]} was lost"
    return roster.note(
        recovery=Recovery(since=stamp(roster.seen.now), reason=lost.reason, message=message)
    ), 1


def awaited(roster: Roster) -> tuple[str, str] | None:
    """The reason and message of a job that lacks an outside party."""
    if roster.report is None:
        return None
    joined = {rank.index for rank in roster.report.ranks}
    names = ", ".join(name for index, name in roster.outside.items() if index not in joined)
    return ("AwaitingParties", f"waiting for {names} to run `xgbjob party join`") if names else None


def attendance(federated: Federated | None, roster: Roster, phase: Phase) -> list[PartyStatus] | None:
    if federated is None:
        return None
    ranks = roster.report.ranks if roster.report and phase is not Phase.SUSPENDED else []
    rows = {rank.index: rank.rows for rank in ranks}
    return [
        PartyStatus(
            name=party.name,
            state="Joined" if index in rows else "Awaited",
            external=party.external,
            rows=rows.get(index),
        )
        for index, party in enumerate(federated.parties)
    ]
