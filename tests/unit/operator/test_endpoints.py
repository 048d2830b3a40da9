"""Who may read `/metrics`, over real connections between this machine's loopback addresses."""

import asyncio
import contextlib
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import TestServer

from xgbjob_operator.endpoints import MetricsAccess, application
from xgbjob_operator.status.series import JobSeries

POD, STRANGER, ISTIO = "127.0.0.2", "127.0.0.3", "127.0.0.6"
OUTSIDE = {"source": STRANGER, "target": POD}


def get(access, page="/metrics", source="127.0.0.1", target="127.0.0.1", **headers):
    def ask(port):
        with contextlib.closing(HTTPConnection(target, port, source_address=(source, 0))) as connection:
            connection.request("GET", page, headers=headers)
            answer = connection.getresponse()
            assert (b"xgbjob_" in answer.read()) == ((page, answer.status) == ("/metrics", 200))
            return answer.status

    async def serve():
        healthy = SimpleNamespace(answers=True, listed=True)
        manager = SimpleNamespace(stuck=False, api=healthy, informer=healthy)
        async with TestServer(application(manager, JobSeries(), access), host=target) as server:
            return await asyncio.to_thread(ask, server.port)

    return asyncio.run(serve())


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text("sesame\n")
    return tmp_path / "token"


@pytest.mark.parametrize(
    ("caller", "code"),
    [
        (OUTSIDE, 401),
        (OUTSIDE | {"Authorization": "Bearer sesame"}, 200),
        (OUTSIDE | {"Authorization": "bearer sesame"}, 200),
        (OUTSIDE | {"Authorization": "Bearer sesam"}, 401),
        (OUTSIDE | {"Authorization": "Bearer sésame"}, 401),
        (OUTSIDE | {"Authorization": "Basic sesame"}, 401),
        (OUTSIDE | {"Host": "localhost", "X-Forwarded-For": "127.0.0.1"}, 401),
        ({}, 200),
        ({"Host": "localhost:9090"}, 200),
        ({"Host": "[::1]:9090"}, 200),
        ({"source": ISTIO, "Host": "localhost"}, 401),
        ({"target": POD, "Host": "localhost"}, 401),
        ({"Host": "10.244.0.7:8080"}, 401),
        ({"Host": "localhost.example.com"}, 401),
        ({"Host": "localhost:x"}, 401),
        ({"source": ISTIO, "target": POD, "Authorization": "Bearer sesame"}, 200),
    ],
)
def test_metrics_need_the_token_or_a_forwarded_port(token_file, caller, code):
    assert get(MetricsAccess(token_file, trust_localhost=True), **caller) == code


def test_localhost_need_not_be_trusted_and_the_probes_are_open(token_file):
    access = MetricsAccess(token_file, trust_localhost=False)
    assert (get(access), get(access, Authorization="Bearer sesame")) == (401, 200)
    assert [get(access, page, **OUTSIDE) for page in ("/healthz", "/readyz")] == [200, 200]


def test_a_new_token_counts_at_once_and_no_token_opens_nothing(token_file):
    def codes(file):
        access = MetricsAccess(file, trust_localhost=True)
        return [get(access, **OUTSIDE, Authorization=f"Bearer {token}") for token in ("sesame", "new", "")]

    token_file.write_text("new")
    assert codes(token_file) == [401, 200, 401]
    token_file.write_text("\n")
    assert codes(token_file) == codes(token_file.with_name("absent")) == codes(None) == [401, 401, 401]
