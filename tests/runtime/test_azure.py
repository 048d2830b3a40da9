"""`az://` locations, on Azurite."""

import hashlib
from pathlib import Path

import pytest

from benchmarks import flights
from tests.runtime.jobs import manifest, run
from tests.runtime.servers import TokenService, azurite
from tests.unit.data.ranks import load_one, refusal
from tests.unit.worker.saves import downloaded
from xgbjob_worker.storage import FileChangedError, Folder, Input, bucket

CSV = b"a,y\n1,0\n2,1\n"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    with azurite(tmp_path_factory.mktemp("azurite")) as environment:
        yield environment


@pytest.fixture
def az(environment, monkeypatch, request):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    bucket._connect.cache_clear()
    return Folder(f"az://tests/{request.node.originalname}")


@pytest.fixture
def workload_identity(az, environment, monkeypatch, tmp_path):
    """The variables that Azure's webhook gives a pod with the label, in place of the account's key."""
    (token := tmp_path / "azure-identity-token").write_text("of the service account")
    with TokenService(Path(environment["SSL_CERT_FILE"]), "client", token.read_text()) as service:
        monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
        monkeypatch.setenv("AZURE_CLIENT_ID", "client")
        monkeypatch.setenv("AZURE_TENANT_ID", "tenant")
        monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(token))
        monkeypatch.setenv("AZURE_AUTHORITY_HOST", f"{service.url}/")
        yield


def test_folders_partitions_and_a_replaced_blob(az):
    for name in ("k=New%20York/a b.csv", "k=2/b.csv"):
        az.write(name, CSV)
    rows = load_one(az.uri, label="y", features=["k"], categorical=["k"])
    assert rows.column("k") == ["2", "2", "New York", "New York"]
    [file] = (files := Input(f"{az.uri}/*/b.*")).files()
    az.write("k=2/b.csv", CSV.replace(b"1", b"3"))
    with pytest.raises(FileChangedError):
        files.open(file).read()
    assert refusal("az://absent/a.csv", label="y").endswith("there is no such bucket")


def test_a_blob_is_created_once(az):
    assert [az.create("manifest", content) for content in (b"first", b"second")] == [True, False]
    assert az.read("manifest") == b"first"


@pytest.mark.usefixtures("workload_identity")
@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [
        ("AZURE_CLIENT_ID", "other", "Entra ID gave no token (AADSTS700213)"),
        ("AZURE_FEDERATED_TOKEN_FILE", None, 'the label azure.workload.identity/use: "true"'),
        ("AZURE_STORAGE_ACCOUNT_NAME", None, "set AZURE_STORAGE_ACCOUNT_NAME"),
    ],
)
def test_wrong_credentials_are_named(az, monkeypatch, variable, value, advice):
    if value:
        monkeypatch.setenv(variable, value)
    else:
        monkeypatch.delenv(variable)
    message = refusal(az.uri, label="y")
    assert message.startswith("AccessDenied")
    assert advice in message


@pytest.mark.usefixtures("workload_identity")
def test_a_job_under_workload_identity_resumes_saves_and_prunes(az, tmp_path):
    flights.write_csv(tmp_path / "flights.csv", 1000)
    az.write("in/flights.csv", (tmp_path / "flights.csv").read_bytes())
    superseded = az / "saved/test/namespaces/ml/0123456789ab"
    superseded.write("checkpoints/round-00000001.zip", b"")
    spec = {
        "data": {"train": f"{az.uri}/in", "label": flights.LABEL},
        "checkpoint": {"uri": f"{az.uri}/saved"},
    }
    spec["output"] = f"{az.uri}/{{namespace}}/{{name}}"

    missed = {"train": {"rounds": 2}, "require": [{"metric": "train-rmse", "max": 0}]}
    run(manifest(spec | missed), tmp_path, "-n", "ml").failed("QualityGate")
    assert superseded.walk()
    done = run(manifest(spec | {"train": {"rounds": 4}}), tmp_path, "-n", "ml").succeeded()
    assert "Resuming after round 2" in done.log
    assert not superseded.walk()

    output = az / "ml/test"
    assert done.status["output"] == output.uri
    fetched = downloaded(output.uri)
    assert hashlib.sha256(fetched["model/model.ubj"]).hexdigest() == done.sha256
    assert sorted(fetched) == sorted(output.walk())
