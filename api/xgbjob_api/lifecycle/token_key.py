"""A change of the operator's token key, which locks it out of the pods that a job started before."""

from xgbjob_api.job import XGBoostJob
from xgbjob_api.ledger import Recovery
from xgbjob_api.lifecycle.clock import stamp
from xgbjob_api.lifecycle.observation import Observation
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.reasons import Reason
from xgbjob_api.status import JobStatus, Phase


def has_changed(status: JobStatus, key_id: str, *, refused: bool) -> bool:
    """Whether the job's token is from another key than this one. `refused` says that a pod rejects ours.

    A refusal is the only sign for a job from release 0.1.0, which noted no key. It proves nothing once
    the token has been renewed under this key, so a job is never renewed in a loop.
    """
    ledger = status.ledger
    if status.phase.finished:
        return False
    return ledger.key_id not in (None, key_id) or (refused and ledger.token_renewed_at is None)


def renew_token(job: XGBoostJob, seen: Observation, key_id: str) -> JobStatus:
    """The status with a token from this key, and with every replica replaced at no cost to `backoffLimit`."""
    status = job.status
    table = ReplicaTable.open(status.ledger, job.spec.size, seen, job.spec.external_parties)
    if replaced := [replica_id.name for replica_id in table.wanted if table.was_started(replica_id)]:
        message = "the operator's token key has changed, and with it the job's token"
        recovery = Recovery(
            since=stamp(seen.now), reason=Reason.TOKEN_KEY_CHANGED, message=message, replaced=replaced
        )
        table = table.note(recovery=recovery)
        status = status.replace(
            phase=Phase.RECOVERING, reason=recovery.reason, message=message, restarts=status.restarts + 1
        )
    table = table.retire(table.replica_ids)
    return status.replace(ledger=table.close().replace(key_id=key_id, token_renewed_at=table.ledger.tracker))
