"""Reaches the API server as kubectl would, and speaks in plain dicts. Every failure is a `ClusterError`."""

import contextlib
import json
import os
import ssl
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from http import HTTPStatus
from pathlib import Path
from typing import IO, Any

import kubernetes
import urllib3
import yaml
from kubernetes.client import ApiClient, ApiException, Configuration
from websocket import ABNF, WebSocketException

from xgbjob.errors import ClusterError

Object = dict[str, Any]

config: Any = kubernetes.config  # These three have no type annotations.
ws_client: Any = kubernetes.stream.ws_client
parse_quantity: Callable[[Any], Decimal] = kubernetes.utils.parse_quantity

_CONNECT_SECONDS, _READ_SECONDS = 10, 60
_LIBRARY_ERRORS = (
    urllib3.exceptions.HTTPError,
    ApiException,
    WebSocketException,
    ConnectionError,
    TimeoutError,
    ssl.SSLError,
)
_CUT = "the connection was cut: try again"
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_ADVICE: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: ": log in to the cluster again, or choose another with --context",
    HTTPStatus.FORBIDDEN: "; the role `edit` in the namespace allows every command",
}


class Connection:
    """One API server and a default namespace, from the kubeconfig or else from the pod that this runs in."""

    def __init__(self, namespace: str | None, context: str | None, kubeconfig: str | None) -> None:
        settings = Configuration()
        try:
            default_namespace = _configure(settings, context, kubeconfig)
        except (config.ConfigException, yaml.YAMLError, OSError) as error:
            cause = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else error  # It holds keys.
            raise ClusterError(f"cannot use the kubeconfig: {cause}") from None
        settings.retries = 1
        self.namespace = namespace or default_namespace
        self.server: str = settings.host
        self._client: Any = ApiClient(settings)

    def request(self, method: str, path: str, body: Object | None = None, **query: Any) -> Object:
        """Sends one request and returns the answer. A PATCH is a merge patch."""
        with self._as_cluster_errors():
            answer: Object = json.loads(self._open(method, path, body, query, _READ_SECONDS).data)
            return answer

    def lines(self, path: str, read_seconds: int = _READ_SECONDS, **query: Any) -> Iterator[bytes]:
        """Yields the lines of a watch or a log, as they come."""
        with (
            self._as_cluster_errors(),
            contextlib.closing(self._open("GET", path, None, query, read_seconds)) as answer,
        ):
            rest = b""
            for chunk in answer.stream():
                *lines, rest = (rest + chunk).split(b"\n")
                yield from lines
            if rest:
                yield rest

    def execute(self, pod_path: str, container: str, command: Sequence[str], output: IO[bytes]) -> None:
        """Runs `command` in a pod and copies what it prints. If it fails, raises with its standard error."""
        with contextlib.closing(self.start(pod_path, container, command, stdin=False)) as process:
            for data in process.output():
                output.write(data)

    def start(
        self, pod_path: str, container: str, command: Sequence[str], *, stdin: bool = True
    ) -> "Process":
        """Starts `command` in a pod, as `kubectl exec` does."""
        query = [("container", container), ("stdout", "true"), ("stderr", "true")]
        query += [("stdin", "true")] * stdin + [("command", word) for word in command]
        _, url, headers, _, _ = self._serialize("GET", f"{pod_path}/exec", None, query)
        with self._as_cluster_errors():
            stream = ws_client.create_websocket(
                self._client.configuration, url.replace("http", "ws", 1), headers
            )
        stream.settimeout((1 if stdin else 10) * _READ_SECONDS)
        return Process(stream, self._as_cluster_errors)

    def _serialize(self, method: str, path: str, body: Object | None, query: list[tuple[str, Any]]) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        return self._client.param_serialize(
            method, path, None, query, {"Content-Type": kind}, body, auth_settings=["BearerToken"]
        )

    def _open(self, method: str, path: str, body: Object | None, query: Object, read_seconds: int) -> Any:
        request = self._serialize(method, path, body, [item for item in query.items() if item[1] is not None])
        answer = self._client.call_api(*request, _request_timeout=(_CONNECT_SECONDS, read_seconds)).response
        if answer.status >= HTTPStatus.BAD_REQUEST:
            raise _status_error(answer.status, answer.data)
        return answer

    @contextlib.contextmanager
    def _as_cluster_errors(self) -> Iterator[None]:
        """Turns the libraries' exceptions into a `ClusterError` with advice."""
        try:
            yield
        except _LIBRARY_ERRORS as error:
            if code := getattr(error, "status_code", None):
                raise _status_error(code, getattr(error, "resp_body", None) or b"") from None
            cause = str(getattr(error, "reason", None) or error).rpartition("): ")[2]
            raise ClusterError(
                f"cannot reach {self._client.configuration.host} ({cause}): "
                "check that the cluster is up, and that this is the right --context"
            ) from None


class Process:
    """A command that runs in a pod. Closing it closes the command's standard input."""

    def __init__(self, stream: Any, explained: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        self._stream, self._explained = stream, explained

    def write(self, data: bytes) -> None:
        with self._explained():
            self._stream.send_binary(bytes([ws_client.STDIN_CHANNEL]) + data)

    def output(self) -> Iterator[bytes]:
        """Yields what it prints. If it fails, raises with its standard error."""
        channels = {ws_client.STDERR_CHANNEL: b"", ws_client.ERROR_CHANNEL: b""}
        with self._explained():
            while (frame := self._stream.recv_data())[0] != ABNF.OPCODE_CLOSE:
                channel, data = frame[1][0], frame[1][1:]
                if channel == ws_client.STDOUT_CHANNEL:
                    yield data
                elif channel in channels:
                    channels[channel] += data
        outcome = json.loads(channels[ws_client.ERROR_CHANNEL] or "{}")
        if outcome.get("status") != "Success":
            stderr = channels[ws_client.STDERR_CHANNEL].decode(errors="replace").strip()
            raise ClusterError(stderr or outcome.get("message", _CUT))

    def read_line(self) -> bytes:
        """Waits for the one line with which it answers what was written."""
        line = b""
        for data in self.output():
            if (line := line + data).endswith(b"\n"):
                return line
        raise ClusterError(_CUT)

    def close(self) -> None:
        self._stream.close()


def _configure(settings: Configuration, context: str | None, kubeconfig: str | None) -> str:
    """Fills in `settings`, and returns the namespace to use when none is named."""
    files = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    if not any(Path(file).expanduser().is_file() for file in files.split(os.pathsep)):
        if kubeconfig or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise ClusterError(
                f"there is no kubeconfig at {files}: set KUBECONFIG, "
                "or work with no cluster: `xgbjob run`, or local=True in Python"
            )
        config.load_incluster_config(settings)
        return _OWN_NAMESPACE.read_text().strip()
    merged = config.kube_config.KubeConfigMerger(files).config
    contexts = {entry["name"]: entry["context"] for entry in (merged and merged.value.get("contexts")) or []}
    context = context or (merged and merged.value.get("current-context"))
    if context not in contexts:
        problem = f"has no context {context}" if context else "has no current context"
        raise ClusterError(f"{files} {problem}: pass --context with one of [{', '.join(contexts)}]")
    config.load_kube_config(files, context, settings, persist_config=False)
    return str(contexts[context].safe_get("namespace") or "default")


def _status_error(code: int, body: bytes) -> ClusterError:
    """Makes the error for an HTTP status of 400 or above."""
    try:
        message = json.loads(body)["message"]
    except (ValueError, KeyError, TypeError):
        if code == HTTPStatus.NOT_FOUND:  # A missing object is explained in JSON, and a missing kind is not.
            message = "this cluster has no XGBoostJob resource: install the chart xgboost-operator first"
            return ClusterError(message, HTTPStatus.NOT_IMPLEMENTED)
        message = f"the API server answered {code}"
    advice = _ADVICE.get(code, "") if code == HTTPStatus.UNAUTHORIZED or " cannot " in message else ""
    return ClusterError(f"{message}{advice}", code)
