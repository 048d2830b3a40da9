"""How parties reach the tracker: two TLS ports, and the keys that open them."""

from xgbjob_api.job import XGBoostJob
from xgbjob_api.overlay import overlay
from xgbjob_api.protocol import certificates
from xgbjob_api.spec.federated import PARTY_PORT
from xgbjob_operator.kube import Body
from xgbjob_operator.resources import names

TRACKER_HOST = "xgbjob-tracker"
"""What pods call the Service. Its address is not known when the certificate is made, and can change."""
PORT_OFFSETS = {"parties": 0, "federated": 1}
"""The tracker's own port for parties, and that of XGBoost's federated server."""


def issue_keys(job: XGBoostJob) -> dict[str, str]:
    """Generates an authority, and a key and a certificate for the tracker and for each party."""
    federated = job.spec.federated
    assert federated
    return certificates.issue(
        job.metadata.uid or "", federated.names, [TRACKER_HOST, *federated.expose.hosts]
    )


def expose(job: XGBoostJob, service: Body) -> Body:
    """The Service as `federated.expose` asks, with only the TLS ports. The operator goes to the pod."""
    assert job.spec.federated
    asked = job.spec.federated.expose
    ports = [
        {"name": name, "port": asked.port + offset, "targetPort": PARTY_PORT + offset}
        | ({"nodePort": asked.port + offset} if asked.type == "NodePort" else {})
        for name, offset in PORT_OFFSETS.items()
    ]
    spec = {"type": asked.type, "loadBalancerSourceRanges": asked.source_ranges}
    opened: Body = overlay(service, {"metadata": {"annotations": asked.annotations}, "spec": spec})
    return opened | {"spec": opened["spec"] | {"ports": ports}}


def ingress_rule(job: XGBoostJob) -> Body:
    """The NetworkPolicy rule that lets parties reach only the TLS ports: external ones, from anywhere."""
    ports = [{"protocol": "TCP", "port": PARTY_PORT + offset} for offset in PORT_OFFSETS.values()]
    own_pods = [{"podSelector": {"matchLabels": names.selector(job)}}]
    return {"ports": ports} | ({} if job.spec.external_parties else {"from": own_pods})
