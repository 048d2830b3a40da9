"""A status names each rank once, in whatever order the workers start."""

import random
from dataclasses import replace

import pytest

from tests.unit.lifecycle.world import World
from xgbjob_api.lifecycle.observation import ReplicaState


@pytest.mark.parametrize("local", [True, False])
def test_64_workers_that_start_one_by_one_are_named_once_each(local):
    world = World(workers=64).see(local=local)
    world.starts_as = ReplicaState.STARTING
    world.step()
    for pid, replica_id in enumerate(random.Random(0).sample(sorted(world.replicas), k=65), 100):
        world.step()
        assert [worker.rank for worker in world.status.workers] == list(range(64))
        assert len(world.status.model_dump_json()) < 10_000
        world.replicas[replica_id] = replace(
            world.replicas[replica_id], state=ReplicaState.RUNNING, pid=pid if local else None
        )
