"""How few workers an elastic job may have: `minWorkers`, or more if its rows would not fit on those.

The ranks estimate that before the job shrinks. An estimate can be wrong, so a worker that runs out all the
same raises the floor, and does not fail a job that may well fit on all of its workers.
"""

from dataclasses import replace

from xgbjob_api.ledger import Floor
from xgbjob_api.lifecycle.failures import Cause, ReplicaFailure, killed_for_memory
from xgbjob_api.lifecycle.observation import Role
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
    ]
    highest = max((floor for floor in floors if floor), key=lambda floor: floor.workers)
    return highest.replace(workers=min(highest.workers, table.size))


def excuse(table: ReplicaTable, failures: list[ReplicaFailure]) -> tuple[ReplicaTable, list[ReplicaFailure]]:
    """Raises the floor if workers of a shrunken job have run out, and holds that against none of them."""
    ran_out = [failure for failure in failures if _ran_out(table, failure)]
    if not ran_out:
        return table, failures
    if raised := _raised(table, ran_out[0]):
        table = raised
    elif not _follow_the_first(table, ran_out):
        return table, failures
    return table, [
        replace(each, cause=Cause.INFRASTRUCTURE) if each in ran_out else each for each in failures
    ]


def excuse_late(table: ReplicaTable, overran: list[ReplicaFailure]) -> ReplicaTable | None:
    """The same for workers that have been replaced already. None if the job had all of its workers."""
    if not all(_ran_out(table, failure) for failure in overran):
        return None
    elasticity, recovery = table.ledger.elasticity, table.ledger.recovery
    follows = elasticity and elasticity.floor and recovery and recovery.reason in RAN_OUT
    if (excused := table if follows else _raised(table, overran[0], late=True)) is None:
        return None
    causes = {(failure.id.name, failure.id.attempt): failure.reason for failure in overran}
    losses = [
        loss.replace(reason=causes.get((loss.replica, loss.attempt), loss.reason))
        for loss in table.ledger.losses
    ]
    return excused.note(losses=losses, recovery=recovery and recovery.replace(reason=overran[0].reason))


def _ran_out(table: ReplicaTable, failure: ReplicaFailure) -> bool:
    killed = failure.reason in RAN_OUT or killed_for_memory(table.replica(failure.id))
    return killed and failure.id.role is Role.WORKER


def _raised(table: ReplicaTable, failure: ReplicaFailure, *, late: bool = False) -> ReplicaTable | None:
    """The table with a floor above the job's present size. None if that is its full size."""
    ledger, size = table.ledger, len(table.active)
    if late or ledger.recovery is None:  # It may have been about to grow.
        size = min(size, ledger.trained_on or size)
    if ledger.elasticity is None or size >= table.size:
        return None
    cause = shorten(f"on {size} of them, {failure.message}", LONGEST_CAUSE)
    return table.note(elasticity=ledger.elasticity.replace(floor=Floor(workers=size + 1, cause=cause)))


def _follow_the_first(table: ReplicaTable, ran_out: list[ReplicaFailure]) -> bool:
    """Whether they ran out on the shards that have just raised the floor: a pod's end can be told late."""
    elasticity, recovery = table.ledger.elasticity, table.ledger.recovery
    if not (elasticity and elasticity.floor and recovery and recovery.reason in RAN_OUT):
        return False
    return not any(failure.id.name in recovery.replaced for failure in ran_out)
