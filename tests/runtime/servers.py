"""Storage on loopback: real S3 and Azure servers, and a web server that can misbehave."""

import base64
import contextlib
import hashlib
import http.client
import json
import os
import random
import re
import shutil
import socket
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import pytest

from tests.runtime.jobs import eventually

KEY, SECRET = "tester", "secret-of-the-tester"
READER, READER_SECRET = "reader", "secret-of-the-reader"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


def two_free_ports():
    """The first of two in a row, below those that the kernel hands out by itself."""
    while True:
        port = random.SystemRandom().randrange(10_000, 30_000)
        with (
            contextlib.suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 1)),
        ):
            return port


@contextlib.contextmanager
def seaweedfs(folder):
    """Yields the environment that reaches it. It makes a bucket when the first object is put there."""
    if not (weed := shutil.which("weed")):
        pytest.skip("SeaweedFS is not installed")
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
        for key, secret, actions in ((KEY, SECRET, ["Admin"]), (READER, READER_SECRET, ["Read", "List"]))
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", "-ip=127.0.0.1", f"-dir={folder}", "-s3", f"-s3.config={folder}/s3.json"]
    command += ["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=64"]
    command += ["-volume.max=100", "-volume.minFreeSpace=0", "-s3.port.iceberg=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server,
    ):
        try:
            _await_port(server, ports["s3.port"], folder / "log")
            yield {
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
                "AWS_REGION": "us-east-1",
                "AWS_ACCESS_KEY_ID": KEY,
                "AWS_SECRET_ACCESS_KEY": SECRET,
            }
        finally:
            server.kill()
            for port in ports.values():
                for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    left.unlink()


@contextlib.contextmanager
def azurite(folder):
    """Yields the environment that reaches its container `tests` with the account's key."""
    if not (program := shutil.which("azurite-blob")):
        pytest.skip("Azurite is not installed")
    certificate, [port] = make_certificate(folder), free_ports(1)
    account, key = "tester", base64.b64encode(SECRET.encode()).decode()
    command = [program, "--blobHost=127.0.0.1", f"--blobPort={port}", "--disableTelemetry", "--silent"]
    command += ["--inMemoryPersistence", "--oauth=basic", f"--cert={certificate}"]
    command += [f"--key={certificate.with_suffix('.key')}"]
    env = os.environ | {"AZURITE_ACCOUNTS": f"{account}:{key}"}
    endpoint = f"https://127.0.0.1:{port}/{account}"
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=env) as server,
    ):
        try:
            _await_port(server, port, folder / "log")
            connection = http.client.HTTPSConnection(
                "127.0.0.1", port, context=ssl.create_default_context(cafile=certificate)
            )
            with contextlib.closing(connection):
                headers = {"Authorization": f"Bearer {azure_token()}", "x-ms-version": "2023-11-03"}
                connection.request("PUT", f"/{account}/tests?restype=container", headers=headers)
                assert connection.getresponse().status == 201
            yield {
                "AZURE_STORAGE_ENDPOINT": endpoint,
                "AZURE_STORAGE_ACCOUNT_NAME": account,
                "AZURE_STORAGE_ACCOUNT_KEY": key,
                "AZURE_MSI_ENDPOINT": f"{endpoint}/no-identity",  # In place of the metadata service.
                "SSL_CERT_FILE": str(certificate),
            }
        finally:
            server.kill()


def azure_token():
    """An access token for Azurite, which checks its issuer, audience and times, but no signature."""
    now = int(time.time())
    claims = {"iss": "https://sts.windows.net/tenant/", "aud": "https://storage.azure.com"}
    claims |= {"iat": now - 60, "nbf": now - 60, "exp": now + 3600}
    parts = (json.dumps(part).encode() for part in ({"alg": "HS256", "typ": "JWT"}, claims, ""))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def _await_port(server, port, log):
    def listening():
        assert server.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(listening)


class _Server(ThreadingHTTPServer):
    def __init__(self, handler, certificate=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client that has seen the headers may hang up."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class WebServer(_Server):
    """Serves `files` by path. It answers with each of `errors` first."""

    def __init__(self, certificate=None):
        self.files, self.errors, self.requests = {}, [], []
        self.ranges, self.sent = True, 0
        super().__init__(_Handler, certificate)


class RegionalS3(_Server):
    """Stands before an S3 server, and turns away what is not signed for a bucket's region, as S3 does.

    S3 says 301 at another region's endpoint, and 400 where only the signature names another region.
    """

    def __init__(self, upstream, regions, status):
        self.upstream, self.regions, self.status = upstream.removeprefix("http://"), regions, status
        self.refused = 0
        super().__init__(_RegionalHandler)


class TokenService(_Server):
    """Swaps a service account's token for an access token, as Microsoft Entra ID does."""

    def __init__(self, certificate, client_id, assertion):
        self.expected = {"client_id": client_id, "client_assertion": assertion}
        super().__init__(_TokenHandler, certificate)


def make_certificate(folder):
    path = folder / "loopback.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=loopback"
    options += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    command = ["openssl", *options.split(), "-out", path, "-keyout", path.with_suffix(".key")]
    subprocess.run(command, check=True, capture_output=True)
    return path


class _QuietHandler(BaseHTTPRequestHandler):
    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"] or 0))

    def answer(self, status, body, headers=None):
        self.send_response_only(status)
        for name, value in ({"Content-Length": str(len(body))} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class _RegionalHandler(_QuietHandler):
    def do_GET(self):
        server, body = self.server, self.body()
        region = server.regions[re.match(r"/([^/?]+)", self.path)[1]]
        if f"/{region}/s3/" not in (signature := self.headers["Authorization"] or ""):
            server.refused += 1
            status = server.status if signature or server.status == 301 else 403
            code = {301: "PermanentRedirect", 400: "AuthorizationHeaderMalformed", 403: "AccessDenied"}[
                status
            ]
            self.answer(
                status, f"<Error><Code>{code}</Code></Error>".encode(), {"x-amz-bucket-region": region}
            )
            return
        with contextlib.closing(http.client.HTTPConnection(server.upstream)) as connection:
            connection.request(self.command, self.path, body or None, dict(self.headers))
            answer = connection.getresponse()
            headers = {name: value for name, value in answer.getheaders() if name != "Transfer-Encoding"}
            self.answer(answer.status, answer.read(), headers)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


class _TokenHandler(_QuietHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.body().decode()))
        if self.path.endswith("/tenant/oauth2/v2.0/token") and self.server.expected.items() <= form.items():
            self.answer(200, json.dumps({"access_token": azure_token(), "expires_in": 3600}).encode())
        else:
            cause = "AADSTS700213: No matching federated identity record found for presented assertion."
            self.answer(400, json.dumps({"error": "invalid_request", "error_description": cause}).encode())


class _Handler(_QuietHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        content = server.files.get(self.path)
        if server.errors or content is None:
            self.send_error(server.errors.pop(0) if server.errors else 404)
            return
        span = server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        body = content[int(span[1]) : int(span[2]) + 1] if span else content
        self.send_response(206 if span else 200)
        if span:
            server.sent += len(body)
            self.send_header("Content-Range", f"bytes {span[1]}-{span[2]}/{len(content)}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET
