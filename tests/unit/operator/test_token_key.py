"""An operator takes over jobs whose tokens are from another key."""

import asyncio
from dataclasses import replace
from http import HTTPStatus

import pytest

from tests.unit.operator.api_server import run_async, until
from tests.unit.operator.builders import RUNNING, containers, job, stored
from tests.unit.operator.test_defaults import FEDERATED, KINDS
from tests.unit.operator.test_reconcile import CALL, restarted, started
from xgbjob_api.protocol.function_host import EndCallRequest
from xgbjob_operator.kinds.function import calls
from xgbjob_operator.observed.children import Pod
from xgbjob_operator.pod_client import PodClient, PodError
from xgbjob_worker import http

NEW_KEY = b"fedcba9876543210"
AS_RELEASED = {"status": {"ledger": {"keyId": None}}}


def tokens(operator):
    """Those that the job's pods mount."""
    volumes = (volume for pod in operator.server.all("pods") for volume in pod["spec"]["volumes"])
    names = {
        volume["projected"]["sources"][0]["secret"]["name"] for volume in volumes if "projected" in volume
    }
    return {operator.server.objects["secrets", name]["stringData"]["token"] for name in names}


async def settle(operator):
    for _ in range(3):
        await operator.reconcile()


def run_first_pod(operator):
    name, state = (
        ("tracker-0", containers(tracker={"running": {}}))
        if "tracker-0" in operator.pods
        else ("worker-0-0", RUNNING)
    )
    operator.change(name, state)
    operator.change(name, {"status": {"podIP": "127.0.0.1"}})


@KINDS
@run_async
async def test_every_pod_is_replaced_with_a_new_token_at_no_cost(kind):
    async with (
        started(runPolicy={"backoffLimit": 0}, **kind) as first,
        restarted(first, key=NEW_KEY) as operator,
    ):
        pods, token, secrets = set(first.pods), tokens(first), first.server.all("secrets")
        await settle(operator)
        status = operator.status()
        assert set(operator.pods) == {f"{name[:-1]}1" for name in pods}
        assert len(tokens(operator) - token) == len(tokens(operator)) == 1
        assert (status["reason"], status["restarts"], status["ledger"]["crashes"]) == (
            "TokenKeyChanged",
            1,
            0,
        )
        assert any("token key has changed" in event["message"] for event in operator.server.all("events"))
        assert operator.server.all("secrets")[0] == secrets[0]


@run_async
async def test_a_federated_job_keeps_its_certificates_and_its_service():
    async with started(**FEDERATED) as first, restarted(first, key=NEW_KEY) as operator:
        (secret,), (service,) = first.server.all("secrets"), first.server.all("services")
        await settle(operator)
        volumes = (volume for pod in operator.server.all("pods") for volume in pod["spec"]["volumes"])
        assert {each["secret"]["secretName"] for each in volumes if "secret" in each} == {
            secret["metadata"]["name"]
        }
        assert operator.server.all("services")[0]["metadata"]["uid"] == service["metadata"]["uid"]


@run_async
async def test_a_suspended_job_resumes_with_the_new_token_at_once():
    async with started() as first, restarted(first, key=NEW_KEY) as operator:
        token = tokens(first)
        for each, suspend in ((first, True), (operator, False)):
            each.server.change("xgboostjobs", "flights", {"spec": {"runPolicy": {"suspend": suspend}}})
            await settle(each)
        assert (sorted(operator.pods), operator.status()["restarts"]) == (["tracker-1", "worker-0-1"], 0)
        assert tokens(operator).isdisjoint(token)


@pytest.mark.parametrize("kind", [{}, CALL], ids=["train", "call"])
@run_async
async def test_a_job_that_noted_no_key_is_renewed_once_its_pod_refuses_and_only_once(kind):
    async with started(**kind) as first, restarted(first, key=NEW_KEY) as operator:
        operator.server.change("xgboostjobs", "flights", AS_RELEASED)
        await settle(operator)
        assert operator.status()["restarts"] == 0

        operator.server.refuses_tokens = True
        run_first_pod(operator)
        await operator.reconcile()
        await until(lambda: operator.enqueued)
        await settle(operator)
        assert (operator.status()["reason"], operator.status()["restarts"]) == ("TokenKeyChanged", 1)

        name = "worker-0-1" if kind else "tracker-1"
        operator.change(name, containers(**{name.partition("-")[0]: {"running": {}}}))
        operator.change(name, {"status": {"podIP": "127.0.0.1"}})
        operator.enqueued.clear()
        await operator.reconcile()
        await until(lambda: operator.enqueued)
        await settle(operator)
        assert operator.status()["restarts"] == 1


@run_async
async def test_replicas_with_different_keys_may_take_turns_at_any_moment():
    async with started() as first, restarted(first, key=NEW_KEY) as second:
        token = tokens(first)
        await second.reconcile()  # It has stored its key, and made nothing.
        await settle(first)
        assert tokens(first) == token
        await settle(second)
        assert tokens(second).isdisjoint(token)
        assert (len(second.pods), second.status()["ledger"]["crashes"]) == (2, 0)


@run_async
async def test_no_pod_is_made_while_a_quota_refuses_the_new_secret():
    async with started() as first, restarted(first, key=NEW_KEY) as operator:
        operator.server.refuse = lambda _, plural: plural == "secrets" and (403, "exceeded quota")
        await settle(operator)
        assert (operator.pods, operator.status()["reason"]) == ({}, "QuotaExceeded")


def test_warm_pods_of_another_key_are_in_another_pool():
    assert len({calls.pool(job(status={"ledger": {"keyId": each}}, **CALL)) for each in "ab"}) == 2


@run_async
async def test_a_real_servers_refusal_is_told_from_an_outage():
    pod, refusals = replace(Pod.read(stored(RUNNING)), ip="127.0.0.1"), []
    client, listener = PodClient(None, direct=True, refused=refusals.append), http.listen("127.0.0.1", 0)
    port = listener.getsockname()[1]

    async def post():
        with pytest.raises(PodError):
            await client.post(pod, port, "/", "new", EndCallRequest(uid="a", keep_alive_seconds=0), 60)

    with http.Server(listener, lambda _: http.Response(HTTPStatus.OK), credentials="old") as server:
        await asyncio.gather(post(), asyncio.to_thread(server.handle_request))
    await post()
    await client.close()
    assert refusals == [pod]
