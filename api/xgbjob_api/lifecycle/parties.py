"""`spec.federated.parties`: who has joined, and what it means to lose an external party.

No supervisor can replace an external party. The job waits for it, and that costs no retry.
"""

from xgbjob_api.ledger import Recovery
from xgbjob_api.lifecycle.clock import stamp
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import Federated
from xgbjob_api.status import PartyStatus, Phase


def recover_external(table: ReplicaTable) -> tuple[ReplicaTable, int]:
    """Begins a recovery if the tracker has lost an external party. Also returns how many began."""
    unhealthy_workers = table.report.unhealthy_workers if table.report else []
    lost = next((unhealthy for unhealthy in unhealthy_workers if unhealthy.index in table.external), None)
    if lost is None or table.ledger.recovery:
        return table, 0
    message = f"the party {table.external[lost.index]} was lost"
    return table.note(recovery=Recovery(since=stamp(table.seen.now), reason=lost.reason, message=message)), 1


def awaited(table: ReplicaTable) -> tuple[str, str] | None:
    """The reason and message of a job that lacks an external party."""
    if table.report is None:
        return None
    joined = {rank.index for rank in table.report.ranks}
    names = ", ".join(name for index, name in table.external.items() if index not in joined)
    return (Reason.AWAITING_PARTIES, f"waiting for {names} to run `xgbjob party join`") if names else None


def statuses(federated: Federated | None, table: ReplicaTable, phase: Phase) -> list[PartyStatus] | None:
    """`status.parties`."""
    if federated is None:
        return None
    ranks = table.report.ranks if table.report and phase is not Phase.SUSPENDED else []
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
