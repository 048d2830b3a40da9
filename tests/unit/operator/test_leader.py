"""The real election against an API server in memory, on a clock that the test moves."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.unit.operator.api_server import run_async, running, serving, until
from xgbjob_operator import kube
from xgbjob_operator.kube import leader
from xgbjob_operator.kube.client import ApiError
from xgbjob_operator.kube.leader import LEASE_SECONDS, TERM_SECONDS, Election

HEADER = {
    "apiVersion": kube.LEASES.api_version,
    "kind": "Lease",
    "metadata": {"name": "lock", "namespace": "ml"},
}


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(leader, "time", clock)
    monkeypatch.setattr(leader, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(leader, "RENEW_SECONDS", 0.001)
    return clock


class Candidate:
    def __init__(self, server, api):
        self.server, self.election, self.working = server, Election(api, "ml", "lock", "us"), False
        api.may_write = self.election.leads

    def run(self):
        return running(self.election.run(self._work))

    @property
    def lease(self):
        return self.server.objects["leases", "lock"]["spec"]

    async def tries_again(self):
        """Returns once an attempt has begun and ended since the call."""
        requests = []
        self.server.refuse = lambda method, _: requests.append(method)
        await until(lambda: requests.count("GET") >= 3)

    async def _work(self):
        self.working = True
        try:
            await asyncio.Event().wait()
        finally:
            self.working = False


@run_async
async def test_a_free_lease_is_taken_and_given_up_at_the_end(clock):
    async with serving() as (server, api):
        us = Candidate(server, api)
        async with us.run():
            await until(lambda: us.working)
            assert (us.lease["holderIdentity"], us.lease["leaseTransitions"]) == ("us", 0)
        assert (us.lease.get("holderIdentity"), us.working, us.election.leads()) == (None, False, False)


@run_async
async def test_anothers_lease_is_taken_only_once_it_has_gone_unrenewed_for_its_duration(clock):
    async with serving() as (server, api):
        server.add(HEADER | {"spec": {"holderIdentity": "them", "renewTime": "1", "leaseTransitions": 3}})
        us = Candidate(server, api)
        async with us.run():
            await us.tries_again()
            clock.now += LEASE_SECONDS - 1
            server.change("leases", "lock", {"spec": {"renewTime": "2"}})
            await us.tries_again()
            clock.now += LEASE_SECONDS - 1
            await us.tries_again()
            assert (us.working, us.lease["holderIdentity"]) == (False, "them")
            clock.now += 1
            await until(lambda: us.working)
            assert (us.lease["holderIdentity"], us.lease["leaseTransitions"]) == ("us", 4)


@run_async
async def test_a_leader_whose_lease_is_taken_stops_and_leaves_it_alone(clock):
    async with serving() as (server, api):
        us = Candidate(server, api)
        async with us.run():
            await until(lambda: us.working)
            server.change("leases", "lock", {"spec": {"holderIdentity": "them"}})
            await until(lambda: not us.working)
        assert us.lease["holderIdentity"] == "them"


@run_async
async def test_a_leader_that_cannot_renew_stops_writing_before_its_lease_runs_out_and_leads_again_later(
    clock,
):
    async with serving() as (server, api):
        us = Candidate(server, api)
        async with us.run():
            await until(lambda: us.working)
            server.refuse = lambda *_: (503, "down")
            clock.now += TERM_SECONDS
            assert clock.now < LEASE_SECONDS
            with pytest.raises(ApiError, match="does not hold the Lease"):
                await api.delete(kube.PODS, "ml", "any")
            await until(lambda: not us.working)
            server.refuse = lambda *_: None
            await until(lambda: us.working)
