"""The HTTP server and client that a job's processes talk through, on the standard library alone.

Bodies are bytes of a stated length. A caller proves itself with the job's token, or with a TLS certificate.
"""

import contextlib
import hmac
import re
import socket
import ssl
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from email.message import Message
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from xgbjob_api.protocol.report import TOKEN_HEADER

_HANDSHAKE_SECONDS = 10


@dataclass(frozen=True)
class Request:
    """A request that has passed the server's checks, with its whole body."""

    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes
    common_name: str | None = None
    """The name in the caller's certificate, under TLS."""


class Response(NamedTuple):
    """An answer's status and its whole body."""

    status: int
    body: bytes = b""


def listen(host: str, port: int) -> socket.socket:
    """Opens a listening socket on an IPv4 or IPv6 address. Callers queue there until it is served."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)


class Server(ThreadingTCPServer):
    """Answers the requests that arrive at a listening socket by calling `respond`.

    Each connection gets a thread. With `threaded=False`, for a process that forks, the serving thread itself
    answers one request on each connection and closes it.
    """

    daemon_threads = True

    def __init__(
        self,
        listener: socket.socket,
        respond: Callable[[Request], Response],
        *,
        credentials: str | ssl.SSLContext,
        public_paths: Collection[str] = (),
        idle_seconds: float = 600,
        threaded: bool = True,
    ) -> None:
        """`credentials` is the token that callers must send, or a context that demands their certificate.

        A GET of one of the `public_paths` needs no token.
        """
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.respond = respond
        self.credentials = credentials
        self.public_paths = public_paths
        self.idle_seconds = idle_seconds
        self.threaded = threaded

    def process_request(self, request: Any, client_address: Any) -> None:
        serve = super().process_request if self.threaded else self.process_request_thread
        serve(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignores a caller that hangs up, and raises any other error on the thread that met it."""
        if not isinstance(sys.exception(), OSError):
            raise


class _Handler(BaseHTTPRequestHandler):
    """Serves one connection: checks each request's credentials and length, and passes it on."""

    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    _common_name: str | None = None

    def setup(self) -> None:
        if isinstance(self.server.credentials, ssl.SSLContext):
            self.request, self._common_name = _accept_tls(self.request, self.server.credentials)
        self.request.settimeout(self.server.idle_seconds)
        super().setup()

    def finish(self) -> None:
        super().finish()
        if self._common_name is not None:
            self.request.close()  # The server closes only the socket that this one duplicates.

    def parse_request(self) -> bool:
        """Refuses headers on which the library's parser raises, which it runs before the token is checked."""
        try:
            return super().parse_request()
        except (TypeError, ValueError):
            self._reply(Response(HTTPStatus.BAD_REQUEST, b"Invalid headers"), close=True)
            return False

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "0").strip()
        if not self._is_authorized():
            return self._reply(Response(HTTPStatus.UNAUTHORIZED), close=True)
        if not re.fullmatch("[0-9]{1,20}", length):
            return self._reply(Response(HTTPStatus.BAD_REQUEST, b"Invalid Content-Length"), close=True)
        if (body := self._read_body(int(length))) is None:
            return self._reply(Response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE), close=True)
        path, _, query = self.path.partition("?")
        request = Request(self.command, path, dict(parse_qsl(query)), self.headers, body, self._common_name)
        return self._reply(self.server.respond(request), close=not self.server.threaded)

    def do_GET(self) -> None:
        self.do_POST()

    def _is_authorized(self) -> bool:
        token = self.server.credentials
        if not isinstance(token, str) or self._is_public():
            return True
        return hmac.compare_digest(self.headers.get(TOKEN_HEADER, "").encode(), token.encode())

    def _is_public(self) -> bool:
        return self.command == "GET" and self.path in self.server.public_paths

    def _read_body(self, size: int) -> bytes | None:
        """Reads the whole body. None if it comes with no credentials, or is more than memory can hold."""
        if size and self._is_public():
            return None
        try:
            body = self.rfile.read(size)
        except (MemoryError, OverflowError):
            return None
        if len(body) < size:
            raise ConnectionResetError("the sender died in mid-request")
        return body

    def _reply(self, response: Response, *, close: bool) -> None:
        self.send_response_only(response.status)
        self.send_header("Content-Length", str(len(response.body)))
        if close:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(response.body)

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing: requests come several times a second."""


def _accept_tls(connection: socket.socket, context: ssl.SSLContext) -> tuple[ssl.SSLSocket, str]:
    """Does the server's handshake. Returns the connection under TLS, and the name in the certificate."""
    connection.settimeout(_HANDSHAKE_SECONDS)
    try:
        secured = context.wrap_socket(connection.dup(), server_side=True)
    except ssl.SSLError:
        # Closing with data unread would reset the connection before the caller has read why it is refused.
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_WR)
            for _ in range(16):
                connection.recv(1 << 16)
        raise
    subject = (secured.getpeercert() or {})["subject"]
    return secured, str(subject[0][0][1])


class Client:
    """One connection to a server, kept open between requests and opened again after a failure.

    It serves one thread, though any may call `interrupt`. Every failure to get an answer is an OSError.
    """

    def __init__(
        self, url: str, credentials: str | ssl.SSLContext, *, connect_timeout: float | None = None
    ) -> None:
        """`credentials` is the token to send, or a context that holds this side's certificate."""
        address = urlsplit(url).netloc
        if isinstance(credentials, str):
            self._connection = HTTPConnection(address, timeout=connect_timeout)
            self._headers = {TOKEN_HEADER: credentials}
        else:
            self._connection = HTTPSConnection(address, timeout=connect_timeout, context=credentials)
            self._headers = {}

    def connect(self) -> str:
        """Opens the connection unless it is open, and returns this end's IP address."""
        if self._connection.sock is None:
            try:
                self._connection.connect()
            except OSError:
                self.close()
                raise
        return str(self._connection.sock.getsockname()[0])

    def post(
        self,
        path: str,
        body: bytes = b"",
        *,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Response:
        """Sends one request and reads its answer. `timeout` limits each wait for the server."""
        self.connect()
        try:
            self._connection.sock.settimeout(timeout)
            self._connection.request("POST", path, body, {**self._headers, **(headers or {})})
            response = self._connection.getresponse()
            return Response(response.status, response.read())
        except OSError:
            self.close()
            raise
        except HTTPException as error:
            self.close()
            raise ConnectionError(str(error)) from error

    def interrupt(self) -> None:
        """Makes a request that another thread is waiting on fail at once."""
        if open_socket := self._connection.sock:
            with contextlib.suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._connection.close()
