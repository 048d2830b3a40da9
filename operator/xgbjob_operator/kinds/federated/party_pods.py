"""Builds the pods of a federated job. Each gets only its own key, and its own paths of the claims."""

from dataclasses import replace

from xgbjob_api.job import PARTY_LABEL, XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId
from xgbjob_api.overlay import overlay
from xgbjob_api.protocol.federation import items
from xgbjob_api.spec.federated import PARTY_PORT
from xgbjob_operator.kinds.federated import partitions
from xgbjob_operator.kinds.federated.network import PORT_OFFSETS, TRACKER_HOST
from xgbjob_operator.kube import Body
from xgbjob_operator.resources import launch, names, pods

_KEYS = "/var/run/xgbjob-keys"


def tracker(job: XGBoostJob, replica_id: ReplicaId, context: pods.PodContext) -> Body:
    """The tracker's pod, which also listens for parties."""
    ports = [{"name": name, "containerPort": PARTY_PORT + offset} for name, offset in PORT_OFFSETS.items()]
    container = {"name": "tracker", "ports": ports, "env": launch.override(party_port=PARTY_PORT)}
    own = overlay(_private(job, replica_id, None), {"spec": {"containers": [container]}})
    base = pods.base(job, replica_id, context, claim_mounts={})
    return pods.finish(job, replica_id, base, own, job.spec.tracker_template)


def party(job: XGBoostJob, replica_id: ReplicaId, context: pods.PodContext) -> Body:
    """A party's pod, with the party's own resources, service account and template."""
    federated = job.spec.federated
    assert federated
    asked = federated.parties[replica_id.index]
    url = f"https://{TRACKER_HOST}:{federated.expose.port}"
    template = {
        "metadata": {"labels": {PARTY_LABEL: asked.name}},
        "spec": {
            "containers": [{"name": "worker", "env": launch.override(tracker_url=url)}],
            # In place of the token, with which a party could direct the tracker.
            "volumes": [{"name": "xgbjob", "emptyDir": {}}],
            "hostAliases": [{"ip": context.service_ip, "hostnames": [TRACKER_HOST]}],
        },
    }
    own = overlay(_private(job, replica_id, asked.name), template)
    as_party = job.replace(spec=job.spec.of_worker(replica_id.index))
    # A claim that only this party mounts ties it to no other pod's node.
    shared = context.one_node_claims & partitions.shared_claims(job, replica_id)
    base = pods.base(as_party, replica_id, replace(context, one_node_claims=frozenset()), claim_mounts={})
    placement = pods.placement(job, replica_id.role, shared)
    return pods.finish(job, replica_id, base, own, placement, job.spec.template, asked.template)


def _private(job: XGBoostJob, replica_id: ReplicaId, party: str | None) -> Body:
    """A pod template with the pod's own key, and its own paths of the claims."""
    files = [{"key": item, "path": file} for file, item in items(party).items()]
    mount = {"name": "xgbjob-keys", "mountPath": _KEYS, "readOnly": True}
    container = {"name": replica_id.role.value, "env": launch.override(keys=_KEYS), "volumeMounts": [mount]}
    volume = {"name": "xgbjob-keys", "secret": {"secretName": names.stem(job), "items": files}}
    keyed = {"spec": {"containers": [container], "volumes": [volume]}}
    return dict(overlay(keyed, partitions.mounts(job, replica_id)))
