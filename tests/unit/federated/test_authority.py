"""When the operator makes a federated job's certificate authority."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from tests.unit.federated.test_objects import KIND, SHOP, TELCO, job
from tests.unit.operator import makers
from xgbjob_operator import kinds
from xgbjob_operator.observed.cache import Cache
from xgbjob_operator.provisioning import Provisioner


@pytest.mark.parametrize(
    ("pods", "made"),
    [([], True), ([makers.RUNNING], False), ([makers.containers("Failed", worker=makers.ended(1))], True)],
)
def test_no_new_authority_is_made_while_a_pod_trusts_the_first(pods, made):
    api, cache = AsyncMock(), Cache(kinds.container_state)
    for status in pods:
        cache.pods.put(makers.stored(status))
    asyncio.run(Provisioner(api, cache, makers.SETTINGS)._ensure_secret(job(SHOP, TELCO), KIND))
    assert ("Secret" in [call.args[0]["kind"] for call in api.create.await_args_list]) == made
