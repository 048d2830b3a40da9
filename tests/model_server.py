"""A real `mlflow models serve` on loopback, in an environment that has no xgbjob.

with served(output / "mlflow", tmp_path) as server:
    server.predict([{"day": "2026-03-01", "price": -999, "city": "Atlantis"}])  # A dict for each row.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

BIN = Path(__file__).parents[1] / ".venv/mlflow/bin"
TIMEOUT = 240
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Refused(Exception):
    """The server answered with an error. The arguments are the HTTP status and the body."""


class ModelServer:
    def __init__(self, url):
        self.url = url

    def predict(self, rows):
        return self.invoke(json.dumps({"dataframe_records": rows}))

    def invoke(self, body, content_type="application/json"):
        request = urllib.request.Request(
            f"{self.url}/invocations", body.encode(), {"Content-Type": content_type}
        )
        try:
            with _DIRECT.open(request, timeout=TIMEOUT) as answer:
                return json.load(answer)["predictions"]
        except urllib.error.HTTPError as error:
            with error:
                raise Refused(error.code, error.read().decode()) from None

    def is_ready(self):
        with contextlib.suppress(OSError), _DIRECT.open(f"{self.url}/ping", timeout=TIMEOUT):
            return True
        return False


def environment(home):
    """For a program of MLflow's environment. Nothing of ours is on its path, and it sends no telemetry."""
    return {
        "PATH": f"{BIN}:{os.defpath}",
        "HOME": str(home),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{home}/unused.db",
        "OPENBLAS_NUM_THREADS": "1",
    }


@contextlib.contextmanager
def served(model, folder):
    """Serves the MLflow folder `model`. The server's log goes to `folder`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [BIN / "mlflow", "models", "serve", "--env-manager", "local", "--model-uri", model]
    log = Path(folder, f"model-server-{port}.log")
    with log.open("wb") as sink:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            cwd=folder,
            env=environment(folder),
            stdout=sink,
            stderr=sink,
            start_new_session=True,  # The server is a child of the command.
        )
    try:
        server, deadline = ModelServer(f"http://127.0.0.1:{port}"), time.monotonic() + TIMEOUT
        while not server.is_ready():
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield server
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
