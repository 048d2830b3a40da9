"""Makes an outside party's invitation from its job's Secret, which callers read with their own rights."""

import base64
import time

from xgbjob.errors import ClusterError, XgbjobError
from xgbjob.kube import paths
from xgbjob.kube.connection import Connection
from xgbjob_api.job import UID_LABEL, XGBoostJob
from xgbjob_api.protocol.federation import Invitation, keys_of

_OPERATOR_SECONDS = 30


def fetch(connection: Connection, job: XGBoostJob, party: str) -> Invitation:
    """Returns a party's invitation. Raises if the job has ended, or has no such outside party."""
    name, outside = job.metadata.name, list(job.spec.external_parties.values())
    if job.spec.federated is None or party not in outside:
        advice = (
            f"choose one of {', '.join(outside)}" if outside else "none of its parties has `external: true`"
        )
        raise XgbjobError(f"job {name} has no outside party {party}: {advice}")
    if job.status.phase.finished:
        raise XgbjobError(f"job {name} has already ended")
    expose, keys = job.spec.federated.expose, keys_of(party, _issued(connection, job))
    return Invitation(job=name, party=party, host=expose.hosts[0], port=expose.port, keys=keys)


def _issued(connection: Connection, job: XGBoostJob) -> dict[str, str]:
    """Returns the job's keys, waiting a little for the operator to issue them."""
    path, selector = paths.secrets(job.metadata.namespace or ""), f"{UID_LABEL}={job.metadata.uid}"
    deadline = time.monotonic() + _OPERATOR_SECONDS
    while not (secrets := connection.request("GET", path, labelSelector=selector)["items"]):
        if time.monotonic() > deadline:
            name = job.metadata.name
            raise ClusterError(
                f"job {name} has no keys until it starts: `xgbjob watch {name}` says why it waits"
            )
        time.sleep(0.3)
    items = (item for secret in secrets for item in secret["data"].items())  # A renewed token has its own.
    return {item: base64.b64decode(value).decode() for item, value in items}
