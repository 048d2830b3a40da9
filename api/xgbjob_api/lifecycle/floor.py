"""How few workers an elastic job may have: `minWorkers`, or more if its rows would not fit on those.

The ranks estimate that before the job shrinks. An estimate can be wrong, so a worker that runs out all the
same raises the floor, and does not fail a job that may well fit on all of its workers.
"""

from dataclasses import replace

from xgbjob_api.ledger import Floor
from xgbjob_api.lifecycle.failures import Cause, ReplicaFailure, killed_for_memory
from xgbjob_api.lifecycle.observation import ReplicaState, Role
from xgbjob_api.lifecycle.phase import shorten
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.protocol.report import RAN_OUT

LONGEST_CAUSE = 300


def of(table: ReplicaTable, min_workers: int) -> Floor:
    """The highest floor that is known. It is never above `spec.workers`, on which the job is always tried."""
    elasticity, report = table.ledger.elasticity, table.report
    floors = [
        Floor(workers=min_workers, cause=f"minWorkers is {min_workers}"),
        elasticity and elasticity.floor,
        report and report.floor,
        elasticity and elasticity.estimate,
    ]
    highest = max((floor for floor in floors if floor), key=lambda floor: floor.workers)
    return highest.replace(workers=min(highest.workers, table.size))


def track(table: ReplicaTable) -> ReplicaTable:
    """Keeps the ranks' estimate, and ends the excuses once the job trains above a size that was too small."""
    ledger, report = table.ledger, table.report
    state = ledger.elasticity
    assert state
    if report and (report.floor or any(rank.needs for rank in report.ranks)):
        before, now = (floor and floor.workers for floor in (state.estimate, report.floor))
        if now != before:  # Its figure alone is not worth a write of the status.
            state = state.replace(estimate=report.floor)
    if state.floor and ledger.recovery is None and (ledger.trained_on or 0) >= state.floor.workers:
        state = state.replace(overloaded={})
    return table.note(elasticity=state)


def excuse(table: ReplicaTable, failures: list[ReplicaFailure]) -> tuple[ReplicaTable, list[ReplicaFailure]]:
    """Raises the floor if workers of a shrunken job have run out, and holds that against none of them."""
    ran_out = [failure for failure in failures if _ran_out(table, failure)]
    if (excused := _excused(table, ran_out)) is None:
        return table, failures
    return excused, [
        replace(each, cause=Cause.INFRASTRUCTURE) if each in ran_out else each for each in failures
    ]


def excuse_late(table: ReplicaTable, overran: list[ReplicaFailure]) -> ReplicaTable | None:
    """The same for workers that have been replaced already. None if the job had all of its workers."""
    if not all(_ran_out(table, failure) for failure in overran):
        return None
    if (excused := _excused(table, overran, late=True)) is None:
        return None
    recovery = table.ledger.recovery
    causes = {(failure.id.name, failure.id.attempt): failure.reason for failure in overran}
    losses = [
        loss.replace(reason=causes.get((loss.replica, loss.attempt), loss.reason))
        for loss in table.ledger.losses
    ]
    return excused.note(losses=losses, recovery=recovery and recovery.replace(reason=overran[0].reason))


def _ran_out(table: ReplicaTable, failure: ReplicaFailure) -> bool:
    killed = failure.reason in RAN_OUT or killed_for_memory(table.replica(failure.id))
    return killed and failure.id.role is Role.WORKER


def _excused(
    table: ReplicaTable, ran_out: list[ReplicaFailure], *, late: bool = False
) -> ReplicaTable | None:
    """The table with a floor above the size on which these have run out. None if that is the full size.

    Shards are alike, so workers run out together, and their ends are told one by one. Only the first raises
    the floor, and always by one at least, so the excuses come to an end.
    """
    ledger, state, size = table.ledger, table.ledger.elasticity, len(table.active)
    if state is None:
        return None
    news = [each for each in ran_out if each.id.attempt > state.overloaded.get(each.id.name, -1)]
    if not news:
        return table
    if late or ledger.recovery is None:  # It may have been about to grow.
        size = min(size, ledger.trained_on or size)
    elif state.grown_at and state.grown_at >= ledger.recovery.since:  # The larger shards may still be held.
        size -= 1
    size = max(size, state.floor.workers if state.floor else 0)
    if size >= table.size:
        return None
    floor = Floor(workers=size + 1, cause=shorten(f"on {size} of them, {news[0].message}", LONGEST_CAUSE))
    # A former attempt may be told of late, and a successor that runs has been given the same shard.
    placed = (each.id for each in table.seen.replicas if each.state is not ReplicaState.UNPLACED)
    overloaded = {each.name: each.attempt for each in sorted(placed) if each.role is Role.WORKER}
    return table.note(elasticity=state.replace(floor=floor, overloaded=overloaded))
