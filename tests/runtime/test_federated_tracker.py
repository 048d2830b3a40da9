"""A federated job's tracker process, called as a party calls it."""

import contextlib
import os
import socket
import subprocess
import sys
from http.client import HTTPSConnection

import pytest

from tests.runtime.jobs import eventually
from xgbjob_api.protocol import certificates
from xgbjob_api.protocol.federation import keys_of, write_keys
from xgbjob_api.protocol.launch import Assignment, TrackerLaunch
from xgbjob_api.spec import JobSpec
from xgbjob_worker.kinds.federated import tls

PARTIES = ["west", "east"]


@contextlib.contextmanager
def party_port(folder, host):
    """Runs a tracker on `host`, and gives a function that returns the status of a party's request."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, 0), family=family) as spare:
            port = spare.getsockname()[1]
    except OSError:
        pytest.skip(f"this machine has no address {host}")
    issued = certificates.issue("uid", PARTIES, [host])
    federated = {"split": "horizontal", "parties": [{"name": name, "external": True} for name in PARTIES]}
    spec = JobSpec.model_validate({"data": {"label": "y"}, "train": {"rounds": 1}, "federated": federated})
    (folder / "assignment").write_text(Assignment(name="j", uid="uid", spec=spec, home=str(folder)).encode())
    (folder / "token").write_text("token")
    launch = TrackerLaunch(
        token_file=str(folder / "token"),
        assignment_file=str(folder / "assignment"),
        keys=str(write_keys(keys_of(None, issued), folder / "tracker")),
        host=host,
        port=0,
        party_port=port,
    )
    context = tls.context(write_keys(keys_of("east", issued), folder / "east"), server=False)

    def post(**headers):
        assert tracker.poll() is None
        connection = HTTPSConnection(host, port, context=context)
        with contextlib.closing(connection), contextlib.suppress(ConnectionRefusedError):
            connection.request("POST", "/v1/seat", headers=headers)
            return connection.getresponse().status

    command = [sys.executable, "-c", "from xgbjob_worker.commands.tracker import main; main()"]
    with subprocess.Popen(command, env=os.environ | launch.environment()) as tracker:
        try:
            eventually(post)
            yield post
        finally:
            tracker.kill()


def test_parties_reach_a_tracker_that_has_an_ipv6_address(tmp_path):
    with party_port(tmp_path, "::1") as post:
        assert post() == 200


def test_a_malformed_length_does_not_end_the_tracker(tmp_path):
    with party_port(tmp_path, "127.0.0.1") as post:
        assert post(**{"Content-Length": "many"}) == 400
        assert post(**{"Content-Length": "9" * 19}) == 413
        assert post() == 200
