"""When the operator makes a federated job's certificate authority."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from tests.unit.federated.test_objects import KIND, SHOP, TELCO, job
from tests.unit.operator import builders
from xgbjob_operator import kinds
from xgbjob_operator.observed.cache import Cache
from xgbjob_operator.provisioning import Provisioner


@pytest.mark.parametrize(
    ("pods", "made"),
    [
        ([], True),
        ([builders.RUNNING], False),
        ([builders.containers("Failed", worker=builders.ended(1))], True),
    ],
)
def test_no_new_authority_is_made_while_a_pod_trusts_the_first(pods, made):
    api, cache = AsyncMock(), Cache(kinds.container_state)
    for status in pods:
        cache.pods.put(builders.stored(status))
    asyncio.run(Provisioner(api, cache, builders.SETTINGS)._ensure_secret(job(SHOP, TELCO), KIND))
    assert ("Secret" in [call.args[0]["kind"] for call in api.create.await_args_list]) == made
