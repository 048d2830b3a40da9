"""Object stores and web servers, as input and as output."""

import gzip
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks import flights
from tests.runtime.jobs import TIMEOUT, manifest, run
from tests.runtime.servers import (
    READER,
    READER_SECRET,
    SECRET,
    RegionalS3,
    WebServer,
    make_certificate,
    seaweedfs,
)
from tests.unit.data.ranks import load_all, load_one, refusal
from tests.unit.worker.test_promoted import race
from xgbjob import Executor
from xgbjob_worker.storage import FileChangedError, Folder, Input, bucket, regions

CSV = b"a,y\n1,0\n2,1\n"


@pytest.fixture(autouse=True)
def _new_connections():
    """They take their settings from the environment, once."""
    bucket._connect.cache_clear()


@pytest.fixture(scope="module")
def s3_environment(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as environment:
        yield environment


@pytest.fixture
def s3(s3_environment, monkeypatch, request):
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    return Folder(f"s3://tests/{request.node.name}")


@pytest.fixture
def web(tmp_path, monkeypatch):
    certificate = make_certificate(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with WebServer(certificate) as server:
        yield server


def test_an_s3_folder(s3):
    s3.write("model/model.ubj", b"trees")
    s3.write("_SUCCESS", b"")
    assert (s3.names(), (s3 / "absent").names(), s3.read("model/model.ubj")) == (["_SUCCESS"], [], b"trees")
    s3.delete("_SUCCESS")
    s3.delete("_SUCCESS")
    with pytest.raises(FileNotFoundError):
        s3.read("_SUCCESS")


def test_s3_folders_globs_and_partitions(s3):
    for name in ("k=New%20York/a b.csv", "k=2/b.csv", "k=2/_SUCCESS", "k=2/c[1].csv"):
        s3.write(name, CSV)
    assert load_one(s3.uri, label="y", features=["k"], categorical=["k"]).column("k")[::2] == [
        "2",
        "2",
        "New York",
    ]
    assert load_one(f"{s3.uri}/*/b.*", label="y").rows == {"train": 2}
    assert refusal(f"{s3.uri}/k", label="y").startswith("DataNotFound")
    assert refusal("s3://absent/a.csv", label="y").endswith("there is no such bucket")


def test_a_replaced_object_is_noticed(s3):
    s3.write("a.csv", CSV)
    files = Input(s3.uri)
    [file] = files.files()
    s3.write("a.csv", CSV.replace(b"1", b"3"))
    with pytest.raises(FileChangedError, match=r"a\.csv"):
        files.open(file).read()


def test_denied_access_is_named_without_credentials(s3, monkeypatch):
    s3.write("a.csv", CSV)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", READER)
    bucket._connect.cache_clear()
    message = refusal(s3.uri, label="y")
    assert message.startswith("AccessDenied")
    assert SECRET not in message

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", READER_SECRET)
    bucket._connect.cache_clear()
    assert s3.read("a.csv") == CSV
    with pytest.raises(PermissionError, match="access was denied"):
        s3.write("b.csv", CSV)


@pytest.mark.parametrize("status", [301, 400])
def test_each_request_finds_its_buckets_region(s3, s3_environment, monkeypatch, status):
    with RegionalS3(s3_environment["AWS_ENDPOINT_URL"], {"tests": "eu-north-1"}, status) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        for request, expected in (
            (lambda: s3.write("a", CSV), None),
            (lambda: s3.create("a", b""), False),
            (lambda: s3.move("a", "b"), None),
            (lambda: Input(f"{s3.uri}/b").files()[0].size, len(CSV)),
            (lambda: s3.read("b"), CSV),
            (lambda: s3.delete("b"), None),
            (s3.names, []),
        ):
            bucket._connect.cache_clear()
            server.refused = 0
            assert request() == expected
            s3.names()
            assert server.refused == 2  # The first try, and the question.


def test_the_region_is_asked_of_the_server_that_is_tried_first(monkeypatch):
    monkeypatch.setattr(regions.os, "environ", {"AWS_REGION": "eu-west-1"})
    assert regions.address("rows") == "https://s3.eu-west-1.amazonaws.com/rows"
    regions.os.environ["AWS_ENDPOINT_URL"] = "http://minio:9000/"
    assert regions.address("rows") == "http://minio:9000/rows"


def test_a_job_on_s3_in_two_regions_gives_the_model_of_a_job_on_disk(s3, s3_environment, tmp_path):
    flights.write_csv(tmp_path / "flights.csv", 2000)
    Folder("s3://rows").write("in/flights.csv.gz", gzip.compress((tmp_path / "flights.csv").read_bytes()))
    spec = {"workers": 2, "train": {"rounds": 3}}
    local = run(
        manifest(spec | {"data": {"train": "flights.csv", "label": flights.LABEL}}), tmp_path
    ).succeeded()
    spec |= {"output": f"{s3.uri}/{{name}}", "checkpoint": {"uri": f"{s3.uri}/checkpoints"}}
    spec |= {"data": {"train": "s3://rows/in", "label": flights.LABEL}}
    s3.probe()  # It makes the bucket.
    places = {"rows": "eu-north-1", "tests": "ap-south-1"}
    with RegionalS3(s3_environment["AWS_ENDPOINT_URL"], places, 301) as server:
        run(manifest(spec, "remote"), tmp_path, env={"AWS_ENDPOINT_URL": server.url}).succeeded()

    assert s3.read("remote/model/model.ubj") == local.model_path.read_bytes()
    assert "_SUCCESS" in (s3 / "remote").names()
    assert SECRET.encode() not in s3.read("remote/report.json")


def test_a_function_takes_a_large_argument_from_s3_and_leaves_a_large_result(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    argument = bytes(range(256)) * 2000
    with Executor(local=True, storage=s3.uri) as pool:
        future = pool.submit(lambda content: content[::-1], argument)
        try:
            assert future.result(TIMEOUT) == argument[::-1]
        finally:
            future.cancel()
    assert len(s3.names()) == 2


@pytest.mark.parametrize("name", ["flights.parquet", "flights.csv"])
def test_each_rank_fetches_only_its_shard(web, tmp_path, name):
    if name.endswith("csv"):
        flights.write_csv(tmp_path / name, 320_000)
    else:
        pq.write_table(pa.concat_tables(flights.chunks(320_000)), tmp_path / name, row_group_size=40_000)
    web.files[f"/{name}"] = content = (tmp_path / name).read_bytes()
    shards = load_all(4, f"{web.url}/{name}", label=flights.LABEL)
    assert sum(len(shard.whole()) for shard in shards) == 320_000
    assert len(content) * 0.9 < web.sent < len(content) * 1.6


@pytest.mark.parametrize("ranges", [True, False])
def test_a_signed_address_works_and_stays_secret(web, ranges):
    web.files["/a.csv?sig=secret"], web.ranges = CSV, ranges
    loaded = load_one(f"{web.url}/a.csv?sig=secret", label="y")
    assert loaded.column("a") == [1, 2]
    assert loaded.files[0].location == f"{web.url}/a.csv"
    for errors in ([], [400], [403]):
        web.errors = errors
        assert "secret" not in refusal(f"{web.url}/b.csv?sig=secret", label="y")


def test_passing_errors_are_retried_and_denial_is_not(web):
    web.files["/a.csv"], web.errors = CSV, [503, 500, 429]
    assert load_one(f"{web.url}/a.csv", label="y").rows == {"train": 2}
    web.errors, web.requests = [403], []
    assert refusal(f"{web.url}/a.csv", label="y").startswith("AccessDenied")
    assert len(web.requests) == 1


@pytest.mark.parametrize("status", [503, 429])
def test_a_lasting_outage_is_not_a_user_error(web, monkeypatch, status):
    monkeypatch.setitem(bucket.RETRIES, "max_retries", 1)
    web.errors = [status] * 2
    with pytest.raises(ConnectionError, match=rf"a\.csv: the server answered {status}"):
        load_one(f"{web.url}/a.csv?sig=secret", label="y")


def test_an_untrusted_certificate_is_named(web, monkeypatch):
    monkeypatch.setitem(bucket.RETRIES, "max_retries", 0)
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "certificate is not trusted" in refusal(f"{web.url}/a.csv", label="y")


def test_a_google_location_reaches_its_endpoint(monkeypatch):
    with WebServer() as server:
        account = {"gcs_base_url": server.url, "disable_oauth": True}
        account |= dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
        monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
        server.files["/data/rows"] = CSV
        assert load_one("gs://data/rows", label="y").column("a") == [1, 2]


@pytest.mark.parametrize("variable", ["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT_KEY"])
def test_an_external_account_file_is_refused_with_what_to_use(variable, tmp_path, monkeypatch):
    with WebServer() as server:
        (file := tmp_path / "account.json").write_text(
            json.dumps({"type": "external_account", "token_url": server.url})
        )
        monkeypatch.setenv("GOOGLE_BASE_URL", server.url)
        monkeypatch.setenv(variable, file.read_text() if variable.endswith("KEY") else str(file))
        message = refusal("gs://data/rows", label="y")
    assert message.startswith("AccessDenied")
    assert "external_account" in message
    assert "not supported; give a service account's key" in message


@pytest.mark.parametrize(
    ("program", "modules"),
    [
        ("from xgbjob_worker.storage import Folder; Folder('d').names()", ["numpy", "pyarrow", "obstore"]),
        (
            "import pathlib; from xgbjob_api.spec.data import Data; from xgbjob_worker import data, peers;"
            "data.load(Data(train='d', label=13), peers.Alone(), pathlib.Path(), objective='reg:gamma')",
            ["pandas", "obstore"],
        ),
    ],
    ids=["tracker", "worker"],
)
def test_what_is_slow_to_import_stays_out(tmp_path, program, modules):
    (tmp_path / "d").mkdir()
    flights.write_csv(tmp_path / "d/a.csv", 1000)
    flights.write_parquet(tmp_path / "d/a.parquet", 1000)
    command = [sys.executable, "-c", f"{program}; import sys; print(set({modules}) & set(sys.modules))"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout == b"set()\n"


def test_of_writers_that_race_in_a_bucket_one_moves_the_pointer(s3):
    race(s3)
