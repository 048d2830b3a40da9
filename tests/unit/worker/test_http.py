"""The HTTP server and client that a job's processes share."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

import pytest

from xgbjob_api.protocol.report import TOKEN_HEADER
from xgbjob_worker.http import Client, Response, Server, listen


def echo(request):
    return Response(HTTPStatus.OK, f"{request.path} {request.query} ".encode() + request.body)


@contextlib.contextmanager
def serving(respond=echo, **options):
    with Server(listen("127.0.0.1", 0), respond, credentials="secret", **options) as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server.socket.getsockname()
        finally:
            server.shutdown()


def client(address, token="secret"):
    return contextlib.closing(Client("http://{}:{}".format(*address), token))


def status_of(address, head):
    with socket.create_connection(address) as connection, connection.makefile("rb") as answer:
        connection.sendall(f"{head}\r\n\r\n".encode())
        return int(answer.readline().split()[1])


@pytest.mark.parametrize("threaded", [True, False])
def test_a_client_gets_one_answer_after_another(threaded):
    with serving(threaded=threaded) as address, client(address) as caller:
        assert caller.post("/a?key=1", b"body") == (200, b"/a {'key': '1'} body")
        assert caller.post("/b") == (200, b"/b {} ")


def test_only_a_get_of_a_public_path_needs_no_token():
    with serving(public_paths=["/healthz"]) as address, client(address, "wrong") as caller:
        assert [caller.post(path).status for path in ("/a", "/healthz")] == [401, 401]
        assert [status_of(address, f"GET {path} HTTP/1.1") for path in ("/a", "/healthz")] == [401, 200]


def test_a_caller_with_no_token_cannot_send_a_body():
    with serving(public_paths=["/healthz"]) as address:
        assert status_of(address, "GET /healthz HTTP/1.1\r\nContent-Length: 10") == 413


@pytest.mark.parametrize(
    ("length", "status"), [("many", 400), ("-1", 400), ("", 400), ("9" * 19, 413), ("0", 200)]
)
def test_the_length_is_checked_before_the_body_is_read(length, status):
    with serving() as address:
        head = f"POST /a HTTP/1.1\r\n{TOKEN_HEADER}: secret\r\nContent-Length: {length}"
        assert status_of(address, head) == status


@pytest.mark.parametrize("threaded", [True, False])
@pytest.mark.parametrize("boundary", ["boundary*=a; boundary*0=b", "boundary*=undefined''a"])
def test_headers_that_cannot_be_parsed_do_not_end_the_server(threaded, boundary):
    with serving(threaded=threaded) as address, client(address) as caller:
        head = f"POST /a HTTP/1.1\r\nContent-Type: multipart/mixed; {boundary}"
        assert status_of(address, head) in (400, 401)  # A newer Python may parse them.
        assert caller.post("/a").status == 200


def test_another_thread_can_interrupt_a_long_poll():
    asked, released = threading.Event(), threading.Event()

    def hold(request):
        asked.set()
        released.wait()
        return echo(request)

    with serving(hold) as address, client(address) as caller, ThreadPoolExecutor() as pool:
        answer = pool.submit(caller.post, "/a", timeout=30)
        assert asked.wait(30)
        caller.interrupt()
        assert isinstance(answer.exception(), ConnectionError)
        released.set()
        assert caller.post("/a").status == 200
