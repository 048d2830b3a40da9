import json

import pytest
from cryptography import x509

from tests.unit.operator import builders
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_operator.kinds.federated import FederatedKind, partitions
from xgbjob_operator.scheduling import gangs

KIND = FederatedKind()
BANK = {
    "name": "bank",
    "data": {"train": "pvc://both/bank/*.csv", "validation": "pvc://vault/v.csv"},
    "resources": {"gpu": 1, "cpu": 2},
    "serviceAccountName": "teller",
    "template": {"spec": {"nodeSelector": {"floor": "1"}}},
    "output": "pvc://vault/results",
}
SHOP = {"name": "shop", "data": {"train": "pvc://both/shop.csv"}}
TELCO = {"name": "telco", "external": True}


def job(*parties, **expose):
    federated = {"split": "horizontal", "parties": parties, "expose": expose}
    shared = {"resources": {"cpu": 1}, "template": {"spec": {"nodeSelector": {"pool": "ml"}}}}
    return builders.job(data={"label": "y"}, federated=federated, scheduling={"gang": "volcano"}, **shared)


def mounts(pod):
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    return [
        (claim["claimName"], mount.get("subPath"), mount["readOnly"])
        for mount in pod["spec"]["containers"][0]["volumeMounts"]
        if (claim := volumes[mount["name"]].get("persistentVolumeClaim"))
    ]


def secret_items(pod):
    volumes = pod["spec"]["volumes"]
    sources = volumes + [
        source for volume in volumes for source in volume.get("projected", {}).get("sources", [])
    ]
    return sorted(item["key"] for source in sources for item in source.get("secret", {}).get("items", []))


def test_a_party_has_its_own_pod_and_nothing_of_the_others():
    bank, shop = (
        builders.built(job(BANK, TELCO, SHOP), ReplicaId(Role.WORKER, index, 0)) for index in (0, 2)
    )
    assert mounts(bank) == [("both", "bank", True), ("vault", None, False)]
    assert mounts(shop) == [("both", "shop.csv", True)]
    assert secret_items(shop) == ["ca.crt", "party-shop.crt", "party-shop.key"]
    assert "bank" not in json.dumps(shop)
    assert bank["spec"]["serviceAccountName"] == "teller"
    assert bank["spec"]["nodeSelector"] == {"pool": "ml", "floor": "1"}
    requests = [pod["spec"]["containers"][0]["resources"]["requests"] for pod in (bank, shop)]
    assert requests == [{"nvidia.com/gpu": "1", "cpu": "2"}, {"cpu": "1"}]
    assert bank["spec"]["containers"][0]["image"] == builders.SETTINGS.federated_image


def test_the_tracker_has_no_partys_data_or_key():
    tracker = builders.built(job(BANK, SHOP), builders.TRACKER)
    assert [claim for claim, _, _ in mounts(tracker)] == ["flights-checkpoints"]
    assert secret_items(tracker) == ["ca.crt", "token", "tracker.crt", "tracker.key"]
    assert tracker["spec"]["containers"][0]["image"] == builders.SETTINGS.federated_image


def test_results_on_a_shared_claim_open_no_way_to_a_partys_data():
    shared = job(BANK | {"output": "pvc://both/{name}/bank"}, SHOP)
    checkpoint = shared.spec.checkpoint.replace(claim_name="both")
    shared = shared.replace(spec=shared.spec.replace(output="pvc://both/runs/{uid}", checkpoint=checkpoint))
    bank, tracker = (
        builders.built(shared, replica_id) for replica_id in (ReplicaId(Role.WORKER, 0, 0), builders.TRACKER)
    )
    assert mounts(bank) == [("both", "bank", True), ("both", "flights/bank", False), ("vault", None, True)]
    assert mounts(tracker) == [("both", "flights", False), ("both", "runs/uid-1", False)]
    assert partitions.exposed_data(shared) is None


@pytest.mark.parametrize(
    ("bank", "exposed"),
    [
        ({"data": {"train": "pvc://both/bank-*.csv"}}, True),
        ({"output": "pvc://both"}, True),
        ({"data": {"train": "pvc://both/shop"}}, False),
        ({"data": SHOP["data"]}, False),
    ],
)
def test_a_folder_that_holds_another_partys_data_is_refused(bank, exposed):
    failure = partitions.exposed_data(job(BANK | bank, SHOP))
    complaint = "party bank would mount a folder that holds pvc://both/shop.csv, the data of party shop"
    assert complaint in failure.message if exposed else failure is None


def test_only_a_claim_that_parties_share_ties_them_to_one_node():
    def tied(claim):
        pod = builders.built(
            job(BANK, SHOP), ReplicaId(Role.WORKER, 0, 0), one_node_claims=frozenset([claim])
        )
        return "affinity" in pod["spec"]

    assert (tied("both"), tied("vault")) == (True, False)


def test_the_secret_holds_no_key_of_the_authority():
    items = KIND.secret(job(SHOP, TELCO, names=["fed.example", "192.0.2.7"]), builders.SETTINGS)["stringData"]
    keys = sorted(name for name, text in items.items() if "PRIVATE KEY" in text)
    assert keys == ["party-shop.key", "party-telco.key", "tracker.key"]
    certificate = x509.load_pem_x509_certificate(items["tracker.crt"].encode())
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert {"fed.example", "192.0.2.7", "xgbjob-tracker"} <= {str(name.value) for name in names}


def test_only_the_tls_ports_are_exposed_and_only_for_outside_parties():
    exposed = job(SHOP, TELCO, type="NodePort", port=30070, names=["fed.example"])
    ports = KIND.service(exposed, 0)["spec"]["ports"]
    assert [(port["nodePort"], port["targetPort"]) for port in ports] == [(30070, 8471), (30071, 8472)]
    opened, closed = (
        KIND.network_policy(each, builders.SETTINGS)["spec"]["ingress"][0]
        for each in (exposed, job(SHOP, BANK))
    )
    assert opened == {"ports": [{"protocol": "TCP", "port": 8471}, {"protocol": "TCP", "port": 8472}]}
    assert closed == opened | {"from": [{"podSelector": {"matchLabels": {"xgbjob.dev/uid": "uid-1"}}}]}


def test_a_gang_counts_the_pods_alone():
    spec = gangs.pod_group(job(BANK, TELCO, SHOP))["spec"]
    assert spec == {"minMember": 2, "minResources": {"cpu": "3000m", "nvidia.com/gpu": "1"}}
