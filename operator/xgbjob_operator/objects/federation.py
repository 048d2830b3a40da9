"""What is different about a federated job's objects: keys, two exposed ports, and pods that share nothing."""

from xgbjob_api.job import PARTY_LABEL, XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.protocol import certificates
from xgbjob_api.protocol.federation import PARTY_PORT, items
from xgbjob_operator.objects import Body, claims, names, partitions
from xgbjob_operator.objects.overlay import overlay

TRACKER_HOST = "xgbjob-tracker"
"""What pods call the Service. Its address is not known when the certificate is made, and can change."""

_KEYS = "/var/run/xgbjob-keys"
_PORTS = {"parties": 0, "federated": 1}


def keys(job: XGBoostJob) -> dict[str, str]:
    """New ones each time. Only the first are stored, since the Secret can be created once."""
    if (federated := job.spec.federated) is None:
        return {}
    return certificates.issue(
        job.metadata.uid or "", federated.names, [TRACKER_HOST, *federated.expose.hosts]
    )


def exposed(job: XGBoostJob, service: Body) -> Body:
    """The Service with the two TLS ports only. The operator goes to the tracker's pod."""
    if job.spec.federated is None:
        return service
    expose = job.spec.federated.expose
    ports = [
        {"name": name, "port": expose.port + offset, "targetPort": PARTY_PORT + offset}
        | ({"nodePort": expose.port + offset} if expose.type == "NodePort" else {})
        for name, offset in _PORTS.items()
    ]
    spec = {"type": expose.type, "loadBalancerSourceRanges": expose.source_ranges}
    opened: Body = overlay(service, {"metadata": {"annotations": expose.annotations}, "spec": spec})
    return opened | {"spec": opened["spec"] | {"ports": ports}}


def ingress(job: XGBoostJob) -> Body | None:
    """Parties reach the tracker's TLS ports and nothing else. Outside ones come from any address."""
    if job.spec.federated is None:
        return None
    ports = [{"protocol": "TCP", "port": PARTY_PORT + offset} for offset in _PORTS.values()]
    own_pods = [{"podSelector": {"matchLabels": names.selector(job)}}]
    return {"ports": ports} | ({} if job.spec.external_parties else {"from": own_pods})


def tied(job: XGBoostJob, replica_id: ReplicaId, one_node_claims: frozenset[str]) -> frozenset[str]:
    """The claims that tie a pod to another's node. A party's own claim ties it to nobody."""
    if job.spec.federated is None or replica_id.role is Role.TRACKER:
        return one_node_claims
    own = {place.claim for place in partitions.places(job, replica_id)}
    return frozenset(claim for claim in one_node_claims & own if claims.mounters(job, claim) > 1)


def view(job: XGBoostJob, replica_id: ReplicaId, service_ip: str) -> tuple[XGBoostJob, Body, Body]:
    """The job to build a pod from, a template to lay over that pod, and the party's own template."""
    if (federated := job.spec.federated) is None:
        return job, {}, {}
    if replica_id.role is Role.TRACKER:
        ports = [{"name": name, "containerPort": PARTY_PORT + offset} for name, offset in _PORTS.items()]
        container = {"name": "tracker", "ports": ports, "env": _variables(XGBJOB_PARTY_PORT=str(PARTY_PORT))}
        return job, overlay(_private(job, replica_id, None), {"spec": {"containers": [container]}}), {}
    party = federated.parties[replica_id.index]
    url = f"https://{TRACKER_HOST}:{federated.expose.port}"
    own = {
        "metadata": {"labels": {PARTY_LABEL: party.name}},
        "spec": {
            "containers": [{"name": "worker", "env": _variables(XGBJOB_TRACKER_URL=url)}],
            # In place of the token, with which a party could direct the tracker.
            "volumes": [{"name": "xgbjob", "emptyDir": {}}],
            "hostAliases": [{"ip": service_ip, "hostnames": [TRACKER_HOST]}],
        },
    }
    spec = job.spec.of_worker(replica_id.index).replace(federated=federated)
    return job.replace(spec=spec), overlay(_private(job, replica_id, party.name), own), party.template or {}


def _private(job: XGBoostJob, replica_id: ReplicaId, party: str | None) -> Body:
    """A pod's own key, and its own part of the claims."""
    files = [{"key": item, "path": file} for file, item in items(party).items()]
    mount = {"name": "xgbjob-keys", "mountPath": _KEYS, "readOnly": True}
    container = {"name": replica_id.role.value, "env": _variables(XGBJOB_KEYS=_KEYS), "volumeMounts": [mount]}
    volume = {"name": "xgbjob-keys", "secret": {"secretName": names.stem(job), "items": files}}
    keyed = {"spec": {"containers": [container], "volumes": [volume]}}
    return dict(overlay(keyed, partitions.mounts(job, replica_id)))


def _variables(**values: str) -> list[Body]:
    return [{"name": name, "value": value} for name, value in values.items()]
