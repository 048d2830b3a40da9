"""The tracker's HTTP API: a thread for each connection. All but the probe needs the job's token."""

import hmac
import socket
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pydantic import ValidationError

from xgbjob_api.protocol.report import HEALTH_PATH, SYNC_PATH, TOKEN_HEADER, Directive
from xgbjob_worker.errors import JobError
from xgbjob_worker.kinds.script.requests import ScriptRequest
from xgbjob_worker.protocol import RANK_HEADER, TRACKER_HEADER, Dismissed, RankId
from xgbjob_worker.tracker.job import Job
from xgbjob_worker.tracker.requests import OutOfDate, RankRequest

LONGEST_WAIT_SECONDS = 60


class Server(ThreadingTCPServer):
    daemon_threads = True

    def __init__(
        self, listener: socket.socket, job: Job, token: str, handler: "type[Handler] | None" = None
    ) -> None:
        super().__init__(listener.getsockname(), handler or Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.job = job
        self.requests = ScriptRequest if job.script else RankRequest
        self.token = token.encode()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A peer may hang up at any time. Any other error goes to the thread's hook, and ends the tracker."""
        if not isinstance(sys.exception(), OSError):
            raise


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 600

    def do_GET(self) -> None:
        with self.server.job.lock:  # So that the probe fails if the tracker has deadlocked.
            status = HTTPStatus.OK if self.path == HEALTH_PATH else HTTPStatus.NOT_FOUND
        self._reply(status)

    def do_POST(self) -> None:
        if not self._is_authorized():
            self.close_connection = True
            return self._reply(HTTPStatus.UNAUTHORIZED)
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        if len(body) < size:
            raise ConnectionResetError("the sender died in mid-request")
        url = urlsplit(self.path)
        return self._reply(*self._route(url.path, dict(parse_qsl(url.query)), body))

    def _is_authorized(self) -> bool:
        return hmac.compare_digest(self.headers.get(TOKEN_HEADER, "").encode(), self.server.token)

    def _serves(self, route: str) -> bool:
        """Parties have a server of their own."""
        return route in self.server.requests.ROUTES and not self.server.job.assignment.spec.federated

    def _route(self, path: str, query: dict[str, str], body: bytes) -> tuple[HTTPStatus, bytes]:
        route = path.removeprefix("/v1/")
        try:
            if path == SYNC_PATH:
                return HTTPStatus.OK, self._sync(Directive.model_validate_json(body), query)
            if not self._serves(route):
                return HTTPStatus.NOT_FOUND, b""
            answer = self._serve_rank(route, query, body)
        except ValidationError as error:
            return HTTPStatus.BAD_REQUEST, str(error).encode()
        except OutOfDate:
            return HTTPStatus.CONFLICT, b""
        except Dismissed as dismissal:
            return HTTPStatus.GONE, str(dismissal).encode()
        return (HTTPStatus.NO_CONTENT, b"") if answer is None else (HTTPStatus.OK, answer)

    def _sync(self, directive: Directive, query: dict[str, str]) -> bytes:
        job = self.server.job
        with job.lock:
            job.direct(directive)
            seconds = min(float(query.get("wait", 0)), LONGEST_WAIT_SECONDS)
            job.changed.wait_for(lambda: str(job.revision) != query.get("after"), seconds)
            return job.report().model_dump_json(exclude_none=True).encode()

    def _serve_rank(self, route: str, query: dict[str, str], body: bytes) -> bytes | None:
        job = self.server.job
        if route not in ("heartbeat", "assignment") and self.headers.get(TRACKER_HEADER) != job.identity:
            raise OutOfDate
        identity = RankId.model_validate_json(self.headers.get(RANK_HEADER, ""))
        try:
            return self._request(identity, body).answer(route, query)
        except JobError as error:
            job.fail(error.failure)
            raise OutOfDate from error
        except OSError as error:
            raise RuntimeError(f"The tracker's storage is out of service: {error}") from error

    def _request(self, identity: RankId, body: bytes) -> RankRequest:
        return self.server.requests(self.server.job, identity, body)

    def _reply(self, status: HTTPStatus, body: bytes = b"") -> None:
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests come several times a second, and are not logged."""
