"""Builds a job's Service, Secret and NetworkPolicy: how its pods find the tracker, and keep others out."""

import hmac
from collections.abc import Sequence

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.protocol.launch import TRACKER_PORT
from xgbjob_operator.kube import Body
from xgbjob_operator.resources import names
from xgbjob_operator.settings import Settings

TOKEN_ITEM = "token"


def token(job: XGBoostJob, key: bytes) -> str:
    """The token that opens the job's tracker. It is derived, so the operator need not read Secrets."""
    return hmac.new(key, (job.metadata.uid or "").encode(), "sha256").hexdigest()


def key_id(key: bytes) -> str:
    """A name for the key, which does not give it away."""
    return hmac.new(key, b"key id", "sha256").hexdigest()[:8]


def secret(job: XGBoostJob, name: str, pod_token: str) -> Body:
    """A Secret with the token that the job's pods mount."""
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": names.metadata(job, name),
        "immutable": True,
        "stringData": {TOKEN_ITEM: pod_token},
    }


def tracker_selector(job: XGBoostJob, attempt: int) -> dict[str, str]:
    """Selects one attempt of the tracker, since an earlier one may still be terminating."""
    return names.selector(job) | names.replica_labels(ReplicaId(Role.TRACKER, 0, attempt))


def service(job: XGBoostJob, attempt: int, cluster_ip: str | None = None) -> Body:
    """The Service by which workers reach this attempt of the tracker."""
    spec = {
        "selector": tracker_selector(job, attempt),
        "publishNotReadyAddresses": True,
        "ports": [{"name": "tracker", "port": TRACKER_PORT}],
        **({"clusterIP": cluster_ip} if cluster_ip else {}),
    }
    metadata = names.metadata(job, names.stem(job))
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def network_policy(
    job: XGBoostJob,
    settings: Settings,
    *,
    operator_ports: Sequence[int] = (TRACKER_PORT,),
    worker_rule: Body | None = None,
) -> Body:
    """The policy that admits the operator to its ports, and by default the job's own pods to all.

    Rabit has no authentication and listens on any port. `worker_rule` replaces the rule for the job's pods.
    """
    own_pods = {"matchLabels": names.selector(job)}
    operator_rule: Body = {"ports": [{"protocol": "TCP", "port": port} for port in operator_ports]}
    if settings.own_namespace:  # Otherwise calls come from the API server, which no selector matches.
        namespace = {"matchLabels": {"kubernetes.io/metadata.name": settings.own_namespace}}
        pods = {"matchLabels": settings.own_labels}
        operator_rule["from"] = [{"namespaceSelector": namespace, "podSelector": pods}]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": names.metadata(job, names.stem(job)),
        "spec": {
            "podSelector": own_pods,
            "policyTypes": ["Ingress"],
            "ingress": [worker_rule or {"from": [{"podSelector": own_pods}]}, operator_rule],
        },
    }
