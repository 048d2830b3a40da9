import random

import pytest

from xgbjob_api.quantity import amount, size_of
from xgbjob_api.sizing import HEADROOM, MIB, Room, Table, Workload, fewest_workers, figure, needs


def any_workload(seed):
    draw = random.Random(seed)
    features = draw.randint(1, 2000)
    table = Table(
        rows={"train": 10 ** draw.randint(0, 9), "validation": draw.randint(0, 10**6)},
        features=features,
        values=features * draw.choice([1, 0.9, 0.01]),
        bins=features * 256,
        widest=draw.choice([2, 256, 1000]),
    )
    return Workload(
        table=table,
        rounds=draw.randint(1, 5000),
        max_depth=draw.randint(0, 31),
        gpus=draw.choice([0, 0, 2]),
    )


def test_more_workers_never_need_more_each_and_the_tracker_needs_the_same():
    for workload in map(any_workload, range(200)):
        few, many = needs(workload, 2), needs(workload, 7)
        assert all(size <= getattr(few, name) for name, size in many)
        assert many.tracker_memory == few.tracker_memory
        assert bool(many.gpu_memory) == bool(workload.gpus)


def test_the_floor_is_the_first_size_that_fits_and_what_an_estimate_asks_for_is_enough():
    floors = set()
    for seed in range(200):
        workload, workers = any_workload(seed), 1 + seed % 9
        peaks = needs(workload, workers).model_dump(by_alias=False, exclude={"tracker_memory"})
        floor = fewest_workers(workload, Room(**{name: int(HEADROOM * size) for name, size in peaks.items()}))
        assert (floor.workers if floor else 1) <= workers
        assert fewest_workers(workload, Room(scratch=peaks["scratch"])).workers > workers
        assert fewest_workers(workload, Room()) is None
        floors.add(floor and floor.workers)
    assert len(floors) > 5


def test_a_floor_names_what_is_lacking():
    table = Table(rows={"train": 10**8}, features=10, values=10, bins=2560, widest=256)
    floor = fewest_workers(Workload(table=table), Room(scratch=2 << 30))
    assert (floor.workers, floor.cause) == (3, "on 2 of them, each would need an estimated 2800Mi of scratch")


def test_a_deep_trees_size_is_bounded_by_the_rows_until_it_has_been_measured():
    table = Table(rows={"train": 1000}, features=5, values=5, bins=1280, widest=256)
    deep = Workload(table=table, rounds=100, max_depth=0)
    assert 999 < deep.tree_leaves <= 1000
    assert deep.replace(model_bytes=500, round_bytes=20).final_model_bytes == 2500


@pytest.mark.parametrize(
    ("size", "text"), [(0, "1Mi"), (99 * MIB, "99Mi"), (891 * MIB, "900Mi"), (10_000 * MIB, "10Gi")]
)
def test_a_figure_is_a_quantity_rounded_up(size, text):
    assert figure(size) == text
    assert amount(text) >= size


@pytest.mark.parametrize(
    ("text", "size"), [(None, 0), ("1Ki", 1024), ("129e6", 129e6), ("1500m", 1.5), (7, 7), ("1.5G", 1.5e9)]
)
def test_a_limit_is_read_however_the_api_server_spells_it(text, size):
    assert size_of(text) == size
