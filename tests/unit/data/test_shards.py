"""Every row once, in even and alike shards, with splits that do not depend on the number of ranks."""

import gzip
import os
import resource

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.data.ranks import Memory, ThreadPeers, data_of, load_all, load_rank, on_ranks, refusal
from xgbjob_worker.data import PredictionParts, scan
from xgbjob_worker.data.partition import splits
from xgbjob_worker.data.partition.assignment import CIRCLE, assign_pieces
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Alone

ROWS = 4000


@pytest.fixture
def block_bytes():
    return 16_384


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "n": range(ROWS),
            "user": [f"u{n}" for n in random.integers(0, 300, ROWS)],
            "day": pd.Timestamp("1969-06-01") + pd.to_timedelta(random.integers(0, 400, ROWS), "D"),
            "query": np.arange(ROWS)[::-1] // 7,
            "y": random.integers(0, 2, ROWS),
        }
    )


@pytest.fixture(params=["a.csv", "a.csv.gz", "a.parquet", "many"])
def stored(request, write, as_if_large):
    def store(frame):
        if request.param == "many":
            paths = [write(f"d/{a}.parquet", frame[a:b]) for a, b in [(0, 10), (10, 3000), (3000, ROWS)]]
            return paths[0].parent
        return write(request.param, frame, **({"row_group_size": 1000} if "parquet" in request.param else {}))

    return store


def numbers(shards, dataset="train"):
    return sorted(int(n) for shard in shards for n in shard.column("n", dataset))


@pytest.mark.parametrize("world", [2, 5])
def test_a_sorted_input_gives_even_and_alike_shards(stored, frame, world):
    shards = load_all(world, stored(frame.assign(y=frame.n >= 0.8 * ROWS)), label="y")
    assert numbers(shards) == list(range(ROWS))
    for shard in shards:
        assert len(shard.whole()) == pytest.approx(ROWS / world, rel=0.1)
        assert shard.whole().label.mean() == pytest.approx(0.2, abs=0.07)
        assert all(batch.features.flags.c_contiguous for batch in shard.batches["train"])


def test_a_filter_does_not_leave_shards_uneven(stored, frame):
    shards = load_all(4, stored(frame), label="y", filter=[{"column": "n", "op": "<", "value": 200}])
    assert [len(shard.whole()) for shard in shards] == pytest.approx([50] * 4, abs=4)


def test_a_large_stream_is_divided_by_blocks(write, frame, as_if_large, monkeypatch):
    monkeypatch.setattr(scan, "STREAM_BYTES_A_RANK", 1)
    shards = load_all(2, write("a.gz", gzip.compress(frame.to_csv(index=False).encode())), label="y")
    assert numbers(shards) == list(range(ROWS))
    assert shards[0].column("n")[:50] == list(range(50))


def test_alternating_labels_do_not_part_by_rank(write):
    shards = load_all(2, write("a.csv", "n,y\n" + "1,0\n1,1\n" * 200), label="y")
    assert [shard.whole().label.mean() for shard in shards] == pytest.approx([0.5, 0.5], abs=0.1)


@pytest.mark.parametrize("large", [False, True])
def test_fewer_rows_than_ranks(write, request, large):
    if large:
        request.getfixturevalue("as_if_large")
    shards = load_all(
        4, write("a.csv", "n,y\n0,0\n1,1\n"), test=write("b.csv", "n,y\n" + "5,0\n" * 6), label="y"
    )
    assert {shard.ranks for shard in shards} == {2}
    assert [len(shard.column("n")) for shard in shards] == [1, 1, 0, 0]
    assert [len(shard.column("n", "test")) for shard in shards] == [3, 3, 0, 0]


@pytest.mark.parametrize("how", [{}, {"seed": 5}, {"by": "user"}, {"time": "day"}], ids=str)
def test_a_split_depends_on_neither_ranks_nor_format(stored, write, frame, how):
    fields = {"label": "y", "split": {"validation": 0.16, "test": 0.2, **how}}
    alone = load_all(1, write("reference.parquet", frame), **fields)
    shards = load_all(3, stored(frame), **fields)
    parts = {dataset: numbers(shards, dataset) for dataset in ("train", "validation", "test")}
    assert parts == {dataset: numbers(alone, dataset) for dataset in parts}
    assert shards[0].rows == {dataset: len(rows) for dataset, rows in parts.items()}
    assert sorted(n for rows in parts.values() for n in rows) == list(range(ROWS))
    slack = 200 if "by" in how else 20 if "time" in how else 0
    assert [len(rows) for rows in parts.values()] == pytest.approx([2560, 640, 800], abs=slack)
    train, validation, test = (frame.iloc[rows] for rows in parts.values())
    if "by" in how:
        assert train.user.nunique() + validation.user.nunique() + test.user.nunique() == frame.user.nunique()
    if "time" in how:
        assert train.day.max() < validation.day.min() <= validation.day.max() < test.day.min()


def test_a_large_random_split_comes_close_and_follows_its_seed(write, frame, monkeypatch):
    monkeypatch.setattr(splits, "EXACT_UP_TO", 0)
    path = write("a.csv", frame)
    first, second = (
        numbers(load_all(1, path, label="y", split={"test": 0.25, "seed": s}), "test") for s in (0, 1)
    )
    assert [len(first), len(second)] == pytest.approx([1000, 1000], abs=80)
    assert len(set(first) & set(second)) == pytest.approx(250, abs=50)


def test_a_split_that_leaves_nothing_is_refused(write):
    path = write("a.csv", "n,t,y\n1,5,0\n2,5,1\n")
    assert "none of the 2 rows for train" in refusal(path, label="y", split={"test": 0.5, "time": "t"})


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("how", [{}, {"by": "user"}, {"time": "n"}], ids=str)
def test_queries_stay_whole(write, frame, as_if_large, shuffled, how):
    path = write("a.csv", frame.sample(frac=1, random_state=0) if shuffled else frame)
    fields = {"label": "y", "group": "query", "features": ["n", "query"], "split": {"validation": 0.3, **how}}
    shards = load_all(3, path, objective="rank:ndcg", **fields)
    assert numbers(shards, "validation") == numbers(load_all(1, path, **fields), "validation")
    homes = []
    for batches in (batches for shard in shards for batches in shard.batches.values()):
        assert (np.diff(np.concatenate([batch.qid for batch in batches])) >= 0).all()
        homes += [
            pair for batch in batches for pair in set(zip(batch.features[:, 1], batch.qid, strict=True))
        ]
    assert len(homes) == len(dict(homes)) == len({qid for _, qid in homes}) == frame["query"].nunique()


def test_fewer_queries_than_ranks_and_their_weights(write):
    path = write("a.csv", "q,n,w,y\na,1,1,0\nb,2,3,1\na,3,1,1\n")
    shards = load_all(3, path, label="y", group="q", weight="w")
    assert (shards[0].ranks, sorted(shard.column("n") for shard in shards)) == (2, [[], [1, 3], [2]])
    assert "differs within a query" in refusal(path, label="y", group="q", weight="n")


def test_a_replacement_gets_the_same_shard_alone(stored, frame):
    spec, memory = data_of(stored(frame), label="y", split={"validation": 0.2, "time": "day"}), Memory()
    shards = on_ranks(3, lambda peers: load_rank(spec, peers), memory)
    again = load_rank(spec, ThreadPeers(1, 3, memory), threads=3)
    assert again.fingerprint() == shards[1].fingerprint()
    assert load_rank(spec, ThreadPeers(1, 3, memory), threads=16).fingerprint() == again.fingerprint()


def test_the_files_are_frozen(write):
    path = write("d/a.csv", "n,y\n1,0\n")
    spec, peers = data_of(path.parent, label="y"), ThreadPeers(0, 1, Memory())
    load_rank(spec, peers)
    write("d/b.csv", "n,y\n2,0\n")
    assert load_rank(spec, peers).rows == {"train": 1}

    os.utime(write("d/a.csv", "n,y\n7,0\n"), (1, 1))
    with pytest.raises(JobError, match=r"a\.csv was changed") as caught:
        load_rank(spec, peers)
    assert caught.value.reason == "DataChanged"


def test_running_out_of_scratch_is_named(write, frame):
    with pytest.raises(JobError, match=r"raise resources\.scratch") as caught:
        load_rank(data_of(write("a.csv", frame), label="y"), Alone(), scratch_limit=10_000)
    assert caught.value.reason == "ScratchFull"


def test_a_full_disk_is_named(write, frame):
    path, limits = write("a.csv", frame), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        message = refusal(path, label="y")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert message.startswith("ScratchFull: the scratch disk")


def test_parts_to_predict_do_not_depend_on_the_ranks(stored, frame, tmp_path):
    path = stored(frame.assign(y=[1, None] * (ROWS // 2)))
    schema = load_all(1, path, label="y")[0].schema

    def parts_of(peers):
        parts = PredictionParts(
            data_of(test=path), peers, tmp_path / "scratch", schema=schema, keep=["n", "user"]
        )
        return {number: parts.read(number).kept["n"].to_pylist() for number in parts.numbers}

    alone, shared = parts_of(Alone()), on_ranks(3, parts_of)
    assert sorted(part for own in shared for part in own.items()) == list(alone.items())
    assert [n for part in alone.values() for n in part] == list(range(ROWS))


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.integers(1000, 10**9), min_size=1, max_size=40), st.integers(1, 9), st.sampled_from([1, 8])
)
def test_selections_cover_each_piece_and_fill_each_rank_evenly(sizes, world, rounds):
    loads = np.zeros(world)
    for size, selections in zip(sizes, assign_pieces(sizes, world, rounds), strict=True):
        edges = [edge for selection in selections.values() for edge in (selection.low, selection.high)]
        assert [0, *edges[1::2]] == [*edges[::2], CIRCLE]
        for rank, selection in selections.items():
            loads[rank] += size * (selection.high - selection.low) / CIRCLE
    assert loads.max() <= 1.011 * loads.mean() + 1


def test_equal_pieces_are_assigned_whole():
    assert [list(selections) for selections in assign_pieces([100] * 4, 2)] == [[0], [1], [0], [1]]
