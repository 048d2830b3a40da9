"""`spec.minWorkers`: which workers train while there is no room for all.

Every worker always has its pod, or is tried again, so one that lacks room stays in line for it and an
autoscaler sees the demand. Only the list of *active* workers changes. The others are *spares*.
"""

from dataclasses import replace
from datetime import datetime

from xgbjob_api.job import NOT_ELASTIC_UNDER_KUEUE, XGBoostJob
from xgbjob_api.ledger import Elasticity
from xgbjob_api.lifecycle import floor
from xgbjob_api.lifecycle.clock import after, stamp
from xgbjob_api.lifecycle.observation import ReplicaId, ReplicaState, Role
from xgbjob_api.lifecycle.phase import PhaseReason
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.reasons import Reason
from xgbjob_api.retry import Backoff
from xgbjob_api.spec import RunPolicy
from xgbjob_api.status import JobStatus, Phase

STEADY_SECONDS = 60
"""A job that shrinks sooner than this after growing has flapped."""
BACKOFF = Backoff(15, 300)
"""How long it then keeps its size, by how often that has happened in a row."""

_NOT_FOLLOWED = "minWorkers is ignored, since the job's images are of a release that lacks it"


def resize(table: ReplicaTable, min_workers: int | None, policy: RunPolicy) -> ReplicaTable:
    """The table with the active workers that the room calls for now."""
    state, report = table.ledger.elasticity, table.report
    if min_workers is None or (state is None and (report is None or report.active_workers is None)):
        return table.note(elasticity=None)
    state = state or Elasticity(active=[worker.index for worker in table.workers])
    table = floor.track(table.note(elasticity=state))
    fewest = floor.of(table, min_workers).workers
    table = _grow(_fill(_stand_in(table), fewest))
    return _shrink(table, fewest, policy)


def together(table: ReplicaTable, min_workers: int | None, start: list[ReplicaId]) -> int | None:
    """How many of the first replicas in `start` are of no use without each other. None for all."""
    if (fewest := _fewest(table, min_workers)) is None:
        return None
    workers = sum(replica_id.role is Role.WORKER for replica_id in start)
    lacking = fewest - (table.size - workers)
    return len(start) - workers + min(max(lacking, 0), workers)


def essential(table: ReplicaTable, min_workers: int | None) -> list[ReplicaId]:
    """The replicas that no shrinking can do without: the tracker, and the workers nearest to running."""
    if (fewest := _fewest(table, min_workers)) is None:
        return table.needed
    nearest = sorted(table.workers, key=lambda each: (not table.replica(each), _lacks_room(table, each)))
    return [table.tracker, *nearest[:fewest]]


def deadlines(table: ReplicaTable, policy: RunPolicy) -> list[datetime | None]:
    """When the job may shrink, and when it may grow."""
    state = table.ledger.elasticity
    if state is None:
        return []
    return [state.short_since and after(state.short_since, policy.shrink_after), state.grow_after]


def explain(table: ReplicaTable, min_workers: int | None, phase: PhaseReason) -> PhaseReason:
    """Adds why the job trains on fewer workers than it asks for, or why it cannot."""
    state = table.ledger.elasticity
    if state is None or min_workers is None:
        return phase
    least, short = floor.of(table, min_workers), _short(table)
    if short and phase.message and len(table.active) - len(short) < least.workers:
        waits = f"it waits until {least.workers} workers have room, since {least.cause}"
        return replace(phase, message=f"{phase.message.rstrip('. ')}; {waits}")
    if table.spares and phase == PhaseReason(Phase.RUNNING):
        size = f"training on {len(table.active)} of {table.size} workers"
        return PhaseReason(Phase.RUNNING, Reason.SHRUNK, f"{size}; {_why_spare(table, state)}")
    return phase


def warn(status: JobStatus, job: XGBoostJob, table: ReplicaTable) -> JobStatus:
    """Says so if `minWorkers` has been given to a running job that cannot follow it."""
    if job.spec.min_workers is None:
        return status
    if job.min_workers is None:
        warning = f"minWorkers is ignored. {NOT_ELASTIC_UNDER_KUEUE}"
    elif table.report and table.report.active_workers is None:
        warning = _NOT_FOLLOWED
    else:
        return status
    return status.replace(warnings=list(dict.fromkeys([*status.warnings, warning])))


def _fewest(table: ReplicaTable, min_workers: int | None) -> int | None:
    """The floor of a job that can shrink. A tracker that has not been heard yet is taken to allow that."""
    if min_workers is None or (table.report and table.report.active_workers is None):
        return None
    return floor.of(table, min_workers).workers


def _stand_in(table: ReplicaTable) -> ReplicaTable:
    """Gives the places of workers that do not run to spares that do. The others keep their shards."""
    ready = [spare for spare in table.spares if _runs(table, spare)]
    active = [ready.pop(0) if ready and not _runs(table, worker) else worker for worker in table.active]
    return _with(table, active)


def _fill(table: ReplicaTable, fewest: int) -> ReplicaTable:
    """Takes in spares until there are as many as the job needs, first those that are nearest to running."""
    if (lacking := fewest - len(table.active)) <= 0:
        return table
    if table.report and not table.report.rows:  # An estimate has come before any rows were loaded.
        table = table.note(assembled=[])
    spares = sorted(table.spares, key=lambda spare: (not _runs(table, spare), _lacks_room(table, spare)))
    return _with(table, sorted([*table.active, *spares[:lacking]]))


def _grow(table: ReplicaTable) -> ReplicaTable:
    state, now = _state(table), table.seen.now
    if state.grow_after and now < state.grow_after:
        return table
    if ready := [spare for spare in table.spares if _runs(table, spare)]:
        return _with(table, sorted([*table.active, *ready]), grown_at=stamp(now), grow_after=None)
    return table


def _shrink(table: ReplicaTable, fewest: int, policy: RunPolicy) -> ReplicaTable:
    state, now = _state(table), table.seen.now
    if not (short := _short(table)):
        return _with(table, table.active, short_since=None)
    since = state.short_since or stamp(now)
    overdue = now >= after(since, policy.shrink_after)
    going = short if overdue else _not_worth_waiting_for(table, short)
    staying = set(table.active).difference(going)
    placed = [spare for spare in table.spares if table.state(spare) is ReplicaState.STARTING]
    staying.update(placed[: max(0, fewest - len(staying))])
    if not going or len(staying) < fewest:
        return _with(table, table.active, short_since=since)
    table = _with(table, sorted(staying), short_since=None if going == short else since, grown_at=None)
    if state.grown_at is None:
        return table
    flaps = state.flaps + 1 if now < after(state.grown_at, STEADY_SECONDS) else 0
    return _with(
        table, table.active, flaps=flaps, grow_after=after(now, BACKOFF.delay(flaps)) if flaps else None
    )


def _not_worth_waiting_for(table: ReplicaTable, short: list[ReplicaId]) -> list[ReplicaId]:
    """Those of these workers that have been refused, if no shard would be saved by waiting for them.

    That is so while the job starts. And under a notice the others can load their new shards as they train.
    """
    refused = [worker for worker in short if (replica := table.replica(worker)) is None or replica.reason]
    leaving = {worker.index for worker in table.report.terminating} if table.report else set()
    # A pod on a dead node has a notice too, once it is deleted, but nobody trains meanwhile.
    training = {worker.index for worker in table.report.training} if table.report else set()
    leaving |= training.intersection(
        each.id.index for each in table.seen.replicas if each.notice_seconds and each.id.role is Role.WORKER
    )
    under_notice = any(worker.index in leaving for worker in refused)
    return refused if under_notice or not table.ledger.assembled else []


def _why_spare(table: ReplicaTable, state: Elasticity) -> str:
    if state.grow_after and any(_runs(table, spare) for spare in table.spares):
        return f"its size has changed often, so it grows no sooner than {state.grow_after:%H:%M:%S %Z}"
    for spare in table.spares:
        if (cause := table.replica(spare) or table.seen.retryable_error) and cause.reason:
            return f"{spare.name}: {cause.message or cause.reason}"
    return f"{table.spares[0].name} is starting"


def _short(table: ReplicaTable) -> list[ReplicaId]:
    return [worker for worker in table.active if _lacks_room(table, worker)]


def _lacks_room(table: ReplicaTable, worker: ReplicaId) -> bool:
    """Whether its pod has no node, or cannot be made."""
    state = table.state(worker)
    return state is ReplicaState.UNPLACED or (state is None and table.seen.retryable_error is not None)


def _runs(table: ReplicaTable, worker: ReplicaId) -> bool:
    return table.state(worker) is ReplicaState.RUNNING


def _state(table: ReplicaTable) -> Elasticity:
    assert table.ledger.elasticity
    return table.ledger.elasticity


def _with(table: ReplicaTable, active: list[ReplicaId], **changes: object) -> ReplicaTable:
    indexes = [worker.index for worker in active]
    return table.note(elasticity=_state(table).replace(active=indexes, **changes))
