"""A real MLflow tracking server with a registry, in one process, and a gateway that can misbehave.

with mlflow_server(tmp_path) as server:
    ... server.uri ...
    server.runs("delays"), server.get("registered-models/alias", name="delays", alias="champion")
"""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

import pytest

PYTHON = Path(__file__).parents[2] / ".venv/mlflow/bin/python"
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}


class Server:
    """Reads by the REST API, so a test needs nothing of MLflow. Answers are its JSON."""

    def __init__(self, host, port):
        self.host, self.port, self.uri = host, port, f"http://{host}:{port}"

    def request(self, method, path, body=None):
        with contextlib.closing(http.client.HTTPConnection(self.host, self.port, timeout=180)) as connection:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()

    def get(self, endpoint, **query):
        return self._call("GET", f"{endpoint}?{urlencode(query)}")

    def post(self, endpoint, **body):
        return self._call("POST", endpoint, json.dumps(body))

    def _call(self, method, endpoint, body=None):
        status, answer = self.request(method, f"/api/2.0/mlflow/{endpoint}", body)
        assert status == 200, answer
        return json.loads(answer)

    def runs(self, experiment):
        """Each run's `info`, with `params`, `metrics` and `tags` as dicts. The oldest comes first."""
        found = self.get("experiments/get-by-name", experiment_name=experiment)["experiment"]
        runs = self.post("runs/search", experiment_ids=[found["experiment_id"]], order_by=["start_time"])
        return [
            run["info"]
            | {
                kind: {entry["key"]: entry["value"] for entry in run["data"].get(kind, ())}
                for kind in ("params", "metrics", "tags")
            }
            for run in runs.get("runs", ())
        ]

    def history(self, run, key):
        points = self.get("metrics/get-history", run_id=run["run_id"], metric_key=key, max_results=25000)
        return sorted((point["step"], point["value"]) for point in points.get("metrics", ()))

    def versions(self, name):
        return self.get("model-versions/search", filter=f"name = '{name}'").get("model_versions", [])

    def champion(self, name):
        return self.get("registered-models/alias", name=name, alias="champion")["model_version"]

    def artifact(self, run, path):
        """A file's content, or None."""
        folder = run["artifact_uri"].removeprefix("mlflow-artifacts:/")
        status, content = self.request("GET", f"/api/2.0/mlflow-artifacts/artifacts/{folder}/{path}")
        return content if status == 200 else None


@contextlib.contextmanager
def mlflow_server(folder, host="127.0.0.1", port=0):
    """Yields a `Server` that answers to any host name."""
    if not PYTHON.exists():
        pytest.skip("MLflow is not installed: run `make .venv/mlflow/.ready`")
    database = f"sqlite:///{folder}/mlflow.db"
    # What `mlflow server` would give its workers. That command costs a second import, and job runners.
    settings = {
        "_MLFLOW_SERVER_FILE_STORE": database,
        "_MLFLOW_SERVER_REGISTRY_STORE": database,
        "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
        "_MLFLOW_SERVER_ARTIFACT_DESTINATION": f"{folder}/artifacts",
        "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_SERVER_ALLOWED_HOSTS": "*",
    }
    env = {key: value for key, value in os.environ.items() if not key.startswith(("MLFLOW_", "PYTHON"))}
    with socket.create_server((host, port)) as listener, (folder / "log").open("w") as log:
        server, descriptor = Server(host, listener.getsockname()[1]), listener.fileno()
        command = [PYTHON, "-m", "uvicorn", "mlflow.server.fastapi_app:app", f"--fd={descriptor}"]
        process = subprocess.Popen(
            command, stdout=log, stderr=log, cwd=folder, env=env | settings | QUIET, pass_fds=[descriptor]
        )
    with process:
        try:
            try:  # The first requests wait in the socket's queue, and make the tables.
                server.runs("Default"), server.versions("none")
            except (OSError, AssertionError) as error:
                raise AssertionError((folder / "log").read_text()) from error
            yield server
        finally:
            process.kill()


class Gateway(ThreadingHTTPServer):
    """Passes on the requests that have its token. While it is `down`, it refuses them and quotes the token.

    `after[ENDPOINT]` is called once, when the server has done such a request. Its answer is then lost.
    """

    token = "token-of-the-tester"

    def __init__(self, behind):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.behind, self.down, self.after = behind, False, {}
        self.uri = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Forward(BaseHTTPRequestHandler):
    def forward(self):
        gateway, given = self.server, self.headers["Authorization"]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if gateway.down or given != f"Bearer {gateway.token}":
            status, answer = 401, f"not now, {given}".encode()
        else:
            status, answer = gateway.behind.request(self.command, self.path, body)
            if fault := gateway.after.pop(self.path.removeprefix("/api/2.0/mlflow/"), None):
                fault()
                return
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def log_message(self, *_):
        pass
