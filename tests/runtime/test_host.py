"""The first process of a function's pod, with the test in the operator's place."""

import os
import pickle
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

from xgbjob.functions.packing import job_template, pack
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.protocol.function_host import (
    END_CALL_PATH,
    HOST_PORT,
    START_CALL_PATH,
    EndCallRequest,
    HostLaunch,
)
from xgbjob_api.protocol.report import SYNC_PATH, TOKEN_HEADER, Directive, Report, WorkerState
from xgbjob_operator.kinds.function import calls
from xgbjob_worker.calls.payloads import Payload

DIRECTIVE = Directive(worker_states=[WorkerState(attempt=0, state="Running")], stall_timeout_seconds=60)


class Pod:
    """It has a loopback address of its own, since the host's port is fixed."""

    def __init__(self, folder):
        self.address = "127.{}.{}.{}".format(*os.getpid().to_bytes(3))
        with socket.create_server((self.address, 0)) as spare:
            self.tracker_port = spare.getsockname()[1]
        (folder / "token").write_text("the pod's")
        launch = HostLaunch(token_file=str(folder / "token"), host=self.address, scratch=str(folder))
        command = [sys.executable, "-c", "from xgbjob_worker.kinds.function.main import main; main()"]
        self.process = subprocess.Popen(command, env=os.environ | launch.environment())

    def post(self, path, message, token="the pod's", port=HOST_PORT):
        while True:
            assert self.process.poll() is None
            connection = HTTPConnection(self.address, port)
            try:
                connection.request("POST", path, message.model_dump_json(), {TOKEN_HEADER: token})
                answer = connection.getresponse()
                return answer.status, answer.read()
            except ConnectionError:
                with pytest.raises(subprocess.TimeoutExpired):
                    self.process.wait(0.05)
            finally:
                connection.close()

    def start_request(self, uid, function, **options):
        job = pack(job_template(options), function, (), {}, None)
        job = job.replace(metadata=job.metadata.replace(uid=uid))
        return calls.start_request(
            job, ReplicaId(Role.WORKER, 0, 0), f"http://{self.address}:{self.tracker_port}", uid
        )

    def result(self, request):
        assert self.post(START_CALL_PATH, request)[0] == 200
        report = Report()
        while not report.answer:
            path = f"{SYNC_PATH}?after={report.revision}&wait=1"
            code, body = self.post(path, DIRECTIVE, request.token, self.tracker_port)
            report = Report.model_validate_json(body) if code == 200 else report
        return pickle.loads(Payload(report.answer.sha256, report.answer.payload).receive(None))


@pytest.fixture
def pod(tmp_path):
    pod = Pod(tmp_path)
    yield pod
    pod.process.terminate()
    pod.process.wait()


def test_a_pod_makes_each_call_once_and_afresh(pod):
    def look():
        found = os.environ.get("COLOUR"), [entry.name for entry in os.scandir()]
        Path("left-behind").touch()
        return found, os.getpid()

    first, second = pod.start_request("first", look, env={"COLOUR": "red"}), pod.start_request("second", look)
    assert pod.post(END_CALL_PATH, EndCallRequest(uid="first", keep_alive_seconds=0), token="first")[0] == 401
    found, process = pod.result(first)
    assert found == ("red", [])
    assert pod.result(first) == (found, process)

    assert pod.result(second)[0] == (None, [])
    pod.post(END_CALL_PATH, EndCallRequest(uid="first", keep_alive_seconds=0))
    assert pod.result(second)[0] == (None, [])
    pod.post(END_CALL_PATH, EndCallRequest(uid="second", keep_alive_seconds=0))
    assert pod.process.wait() == 0


def test_a_calls_crash_is_the_pods(pod):
    pod.post(START_CALL_PATH, pod.start_request("crash", lambda: os.kill(os.getpid(), 9)))
    assert pod.process.wait() == 137
