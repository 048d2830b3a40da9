"""How a job's pods find the tracker and prove who they are, and how everyone else is kept out."""

import hmac

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.protocol.function_host import HOST_PORT
from xgbjob_api.protocol.launch import TRACKER_PORT
from xgbjob_operator.objects import Body, calls, federation, names
from xgbjob_operator.settings import Settings

TOKEN_ITEM = "token"


def token(job: XGBoostJob, key: bytes) -> str:
    """Derived rather than stored, so that the operator needs no right to read Secrets."""
    return hmac.new(key, (job.metadata.uid or "").encode(), "sha256").hexdigest()


def pod_token(job: XGBoostJob, key: bytes) -> str:
    """What the job's pods mount. Those of a function outlive it, and get the job's token with their order."""
    if job.spec.function is None:
        return token(job, key)
    return hmac.new(key, calls.identity(job).encode(), "sha256").hexdigest()


def tracker_url(ip: str, port: int = TRACKER_PORT) -> str:
    return f"http://[{ip}]:{port}" if ":" in ip else f"http://{ip}:{port}"


def secret(job: XGBoostJob, key: bytes) -> Body:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": names.metadata(job, names.stem(job)),
        "immutable": True,
        "stringData": {TOKEN_ITEM: pod_token(job, key), **federation.keys(job)},
    }


def tracker_selector(job: XGBoostJob, attempt: int) -> dict[str, str]:
    """An earlier tracker may still be terminating, and must get no traffic."""
    return names.selector(job) | names.replica_id_labels(ReplicaId(Role.TRACKER, 0, attempt))


def service(job: XGBoostJob, attempt: int, cluster_ip: str | None = None) -> Body:
    spec = {
        "selector": tracker_selector(job, attempt),
        "publishNotReadyAddresses": True,
        "ports": [{"name": "tracker", "port": TRACKER_PORT}],
        **({"clusterIP": cluster_ip} if cluster_ip else {}),
    }
    metadata = names.metadata(job, names.stem(job))
    return federation.exposed(
        job, {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}
    )


def network_policy(job: XGBoostJob, settings: Settings) -> Body:
    """Rabit has no authentication and listens on any port, so only the job's own pods may reach those."""
    own_pods = {"matchLabels": names.selector(job)}
    ports = [TRACKER_PORT, HOST_PORT] if job.spec.function else [TRACKER_PORT]
    supervisor: Body = {"ports": [{"protocol": "TCP", "port": port} for port in ports]}
    if settings.own_namespace:  # Otherwise calls come from the API server, which no selector matches.
        namespace = {"matchLabels": {"kubernetes.io/metadata.name": settings.own_namespace}}
        pods = {"matchLabels": settings.own_labels}
        supervisor["from"] = [{"namespaceSelector": namespace, "podSelector": pods}]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": names.metadata(job, names.stem(job)),
        "spec": {
            "podSelector": own_pods,
            "policyTypes": ["Ingress"],
            "ingress": [federation.ingress(job) or {"from": [{"podSelector": own_pods}]}, supervisor],
        },
    }
