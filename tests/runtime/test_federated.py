import contextlib
import json
import os
import re
import signal
import socket
import ssl
from http.client import HTTPSConnection

import pytest
import xgboost

from tests.runtime.jobs import TIMEOUT, LocalJob, eventually, is_alive, round_of, run
from tests.runtime.parties import PARAMS, by_columns, central, customers, horizontal, join, party, vertical
from tests.runtime.servers import two_free_ports
from xgbjob_api.protocol import certificates
from xgbjob_api.protocol.federation import Invitation, keys_of, write_keys
from xgbjob_api.protocol.report import SYNC_PATH
from xgbjob_worker.kinds.federated import tls
from xgbjob_worker.kinds.federated.release import RELEASE
from xgbjob_worker.metrics import parse_metrics
from xgbjob_worker.protocol import RANK_HEADER, TRACKER_HEADER, HeartbeatRequest, HeartbeatResponse, RankId

pinned = pytest.mark.skipif(xgboost.__version__ != RELEASE, reason=f"needs XGBoost {RELEASE}")


def predictions(job, table):
    features = table.drop(columns=["id", "left"]).astype({"city": "category"})
    return xgboost.Booster(model_file=job.model_path).inplace_predict(features)


def auc(scores, table):
    positive = (table.left == "yes").to_numpy()
    gaps = scores[positive][:, None] - scores[~positive]
    return ((gaps > 0) + (gaps == 0) / 2).mean()


def states(status):
    return [each["state"] for each in status["parties"]]


@pytest.mark.skipif(xgboost.__version__ == RELEASE, reason="needs another XGBoost")
def test_another_xgboost_says_what_to_install(tmp_path):
    job = run(vertical(by_columns(tmp_path, customers())), tmp_path)
    assert f"pip install xgboost=={RELEASE}" in job.failed("UnsupportedXGBoost")


@pinned
def test_vertical_gives_the_central_model_whatever_is_lost(tmp_path):
    table = customers()
    parties = by_columns(tmp_path, table)
    parties[2]["output"] = str(tmp_path / "copy")
    params = PARAMS | {"monotone_constraints": {"debt": -1, "age": 1}}
    train = {"rounds": 200, "params": params, "earlyStopping": {"rounds": 50, "minDelta": 0.01}}
    spec = vertical(parties, train=train, checkpoint={"everyRounds": 2})
    with LocalJob(spec, tmp_path / "federated", brake_at=25) as job:
        reached = round_of(job.wait_for_round(2))
        os.kill(job.pid(1), signal.SIGKILL)
        job.wait_for(lambda s: s["restarts"] == 1 and s["phase"] == "Running" and round_of(s) > reached)
        os.kill(job.tracker_pid, signal.SIGKILL)
        job.succeeded()
    pooled = run(central(tmp_path, table, spec), tmp_path / "central").succeeded()

    assert job.status["restarts"] == 2
    assert job.sha256 == pooled.sha256
    assert job.status["model"]["bestIteration"] < round_of(job.status) - 1 < 199
    assert job.status["metrics"] == pytest.approx(pooled.status["metrics"])
    assert job.status["rows"] == pooled.status["rows"]
    assert (tmp_path / "copy/model/model.ubj").read_bytes() == job.model_path.read_bytes()
    assert (tmp_path / "copy/mlflow/MLmodel").read_bytes() == (job.output / "mlflow/MLmodel").read_bytes()
    assert (tmp_path / "copy/_SUCCESS").exists()


@pinned
def test_horizontal_parties_share_codes_and_come_close_to_central(tmp_path):
    table = customers(3000)
    west = table.city.isin(["Bern", "Lyon"])
    parties = [party(tmp_path, "west", table[west]), party(tmp_path, "east", table[~west].iloc[:, ::-1])]
    spec = horizontal(parties, rounds=20)
    job = run(spec, tmp_path / "federated").succeeded()
    pooled = run(central(tmp_path, table, spec), tmp_path / "central").succeeded()

    fresh = customers(2000, seed=1)
    assert auc(predictions(job, fresh), fresh) == pytest.approx(
        auc(predictions(pooled, fresh), fresh), abs=0.01
    )
    assert sum(each["rows"] for each in job.status["parties"]) == job.status["rows"]["train"] == 2400
    assert 0.8 < job.status["metrics"]["validation-auc"] < 1
    assert "west.csv" not in (job.output / "report.json").read_text()


@pinned
def test_a_mismatch_names_the_party(tmp_path):
    table = customers()
    parties = by_columns(tmp_path, table)
    party(tmp_path, "bank", table[["id", "age", "income"]][::-1])
    message = run(vertical(parties), tmp_path).failed("PartyMismatch")
    assert message.startswith("party bank has other ids in data.train than party shop")


@contextlib.contextmanager
def with_outsider(folder, rounds=8):
    """A running job, and the invitation of its party `east`, whose rows are in east.csv."""
    table = customers()
    party(folder, "east", table[450:])
    spec = horizontal([party(folder, "west", table[:450]), {"name": "east", "external": True}], rounds)
    spec["federated"]["expose"] = {"port": two_free_ports()}
    spec["runPolicy"] = {"stallTimeoutSeconds": 5, "backoffLimit": 3}
    with LocalJob(spec, folder, brake_at=60) as job:
        status = job.wait_for(lambda s: s.get("reason") == "AwaitingParties" and "Joined" in states(s))
        assert (status["phase"], states(status)) == ("Pending", ["Joined", "Awaited"])
        assert "east" in status["message"]
        yield job, folder / "xgbjob-runs/test/east.invitation"


def outcome(process):
    with process:
        try:
            words = process.communicate(timeout=TIMEOUT)[1]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, words


@pinned
def test_an_outside_party_errs_joins_dies_and_joins_again(tmp_path):
    with with_outsider(tmp_path, rounds=120) as (job, invitation):
        assert invitation.stat().st_mode & 0o077 == 0
        foreign = json.loads(invitation.read_text())
        foreign["keys"] = keys_of("east", certificates.issue("other", ["east"], ["127.0.0.1"]))
        (tmp_path / "foreign").write_text(json.dumps(foreign))
        code, words = outcome(join(tmp_path / "foreign", tmp_path / "east.csv"))
        assert (code, "from another job" in words) == (1, True)

        arguments = [invitation, "--output", tmp_path / "copy"]
        code, words = outcome(join(*arguments, tmp_path / "mistyped.csv"))
        assert (code, "mistyped.csv" in words) == (1, True)

        party(tmp_path, "unlabelled", customers(50).assign(left=None))
        code, words = outcome(join(*arguments, tmp_path / "unlabelled.csv"))
        assert (code, "has no row with a label" in words) == (1, True)

        first = join(*arguments, tmp_path / "east.csv")
        before = job.wait_for_round(2)
        first.kill()
        job.release()
        outcome(first)
        lost = job.wait_for(lambda status: status["phase"] == "Recovering")
        assert (lost["reason"], states(lost)) == ("AwaitingParties", ["Joined", "Awaited"])
        assert round_of(lost) >= round_of(before)

        code, words = outcome(join(*arguments, (tmp_path / "east.csv").rename(tmp_path / "moved.csv")))
        assert code == 0, words
        job.succeeded()
    assert job.status["ledger"]["crashes"] == 0
    assert "mistyped" not in json.dumps(job.statuses) + job.log
    assert (tmp_path / "copy/model/model.ubj").read_bytes() == job.model_path.read_bytes()
    assert not invitation.exists()


@pinned
def test_an_outside_party_gives_up_on_a_job_that_has_gone(tmp_path):
    with with_outsider(tmp_path, rounds=100_000) as (job, invitation):
        east = join(invitation, tmp_path / "east.csv", "--output", tmp_path / "copy", "--patience", 2)
        job.wait_for_round(1)
    code, words = outcome(east)
    assert (code, "The job may have ended" in words) == (1, True)


@pinned
def test_auc_is_that_of_all_parties_rows_in_every_round(tmp_path):
    """One party has one class only, so no average over the parties comes near it."""
    tables = {"train": customers(1500), "validation": customers(600, seed=1)}
    for table in tables.values():
        table.loc[table.debt > 0.7, "left"] = "no"

    def own(name, east):
        held = party(
            tmp_path, f"{name}-held", tables["validation"][(tables["validation"].debt > 0.7) == east]
        )
        rows = tables["train"][(tables["train"].debt > 0.7) == east]
        return party(tmp_path, name, rows, validation=held["data"]["train"])

    spec = horizontal([own("west", False), own("east", True)], data={"label": "left", "drop": ["id"]})
    spec["train"] |= {"params": PARAMS | {"eval_metric": ["auc", "aucpr"]}}
    job = run(spec, tmp_path).succeeded()

    model = xgboost.Booster({"eval_metric": ["auc", "aucpr"]}, model_file=job.model_path)
    for name, table in tables.items():
        features = table.drop(columns=["id", "left"]).astype({"city": "category"})
        rows = xgboost.DMatrix(features, table.left == "yes", enable_categorical=True)
        rounds = [parse_metrics(model[: n + 1].eval(rows, name)) for n in range(8)]
        for key, value in rounds[-1].items():
            assert job.report["history"][key] == pytest.approx([each[key] for each in rounds], abs=1e-4)
            assert job.status["metrics"][key] == pytest.approx(value, abs=1e-4)


@pinned
@pytest.mark.parametrize(
    "params",
    [{"objective": "survival:cox"}, {"objective": "reg:absoluteerror"}, PARAMS | {"eval_metric": "ndcg"}],
)
def test_what_needs_all_rows_in_one_place_is_refused(params, tmp_path):
    table = customers(100)
    spec = horizontal([party(tmp_path, "west", table[:50]), party(tmp_path, "east", table[50:])])
    spec["train"] |= {"params": params}
    assert re.search(
        "cannot train this objective|pooling their labels", run(spec, tmp_path).failed("InvalidParameter")
    )


@pinned
def test_the_tracker_knows_a_party_by_its_certificate_alone(tmp_path):
    with with_outsider(tmp_path) as (job, path):
        invitation = Invitation.model_validate_json(path.read_text())
        address = (invitation.host, invitation.port)
        own = tls.context(write_keys(invitation.keys, tmp_path / "own"), server=False)

        def post(route, body=b"", index=1, tracker="", context=own):
            identity = RankId(index=index, attempt=1, ranks_per_worker=1, rank=index, pid=1)
            headers = {RANK_HEADER: identity.model_dump_json(), TRACKER_HEADER: tracker}
            with contextlib.closing(HTTPSConnection(*address, context=context)) as connection:
                connection.request("POST", route, body, headers)
                answer = connection.getresponse()
                return answer.status, answer.read().decode()

        tracker = json.loads(
            post("/v1/heartbeat", HeartbeatRequest(instructions=HeartbeatResponse()).encode())[1]
        )["tracker"]
        status, briefing = post("/v1/assignment")
        assert (status, '"west"' in briefing, str(tmp_path) in briefing) == (200, True, False)
        assert post("/v1/assignment", index=0)[0] == 403
        assert post(SYNC_PATH, b'{"seats": [], "stallTimeoutSeconds": 1}')[0] == 403
        for route in ("output?name=_SUCCESS", "model", "frozen?key=files"):
            assert post(f"/v1/{route}", tracker=tracker)[0] == 404
        assert post("/v1/offer?nonsense=1", tracker=tracker)[0] == 400

        stranger = keys_of("east", certificates.issue("other", ["east"], ["127.0.0.1"]))
        stranger = write_keys(stranger | {"ca.crt": invitation.keys["ca.crt"]}, tmp_path / "stranger")
        anonymous = ssl.create_default_context(cadata=invitation.keys["ca.crt"])
        for context in (tls.context(stranger, server=False), anonymous):
            with pytest.raises(ssl.SSLError, match="ALERT"):
                post("/v1/seat", context=context)
        with socket.create_connection(address) as plain:
            plain.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
            assert not plain.recv(100).startswith(b"HTTP")

        # The runner would end the tracker and the other party before either has had its say.
        west = job.pid(0)
        job.process.send_signal(signal.SIGSTOP)
        post("/v1/fail", b'{"reason": "InvalidData", "message": "in /secret/place"}', tracker=tracker)
        eventually(lambda: not is_alive(west))
        job.process.send_signal(signal.SIGCONT)
        assert job.failed("InvalidData") == "party east: in /secret/place"
        told = "\n".join(line for line in job.log.splitlines() if line.startswith("[worker-0]"))
        assert ("The job has failed (InvalidData)" in told, "/secret" in told) == (True, False)
