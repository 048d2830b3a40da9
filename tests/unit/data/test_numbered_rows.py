"""A row has the same number and values for any ranks, threads, format and cut of the files."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from tests.unit.data.ranks import data_of, load_all, load_rank, on_ranks
from xgbjob_worker.data import Batch, loading
from xgbjob_worker.data.partition import assignment
from xgbjob_worker.data.read.formats import parquet

ROWS = 900
SUFFIXES = ["csv", "csv.gz", "parquet"]
SPLITS = [{}, {"seed": 3}, {"by": "user"}, {"time": "day"}]


@pytest.fixture
def block_bytes():
    return 12_000


def table(random):
    """Has columns whose first rows mislead, and a category that only the last rows hold."""
    late = np.arange(ROWS) > random.integers(ROWS // 2, ROWS - 50)
    query = random.integers(0, 90, ROWS)
    query = np.sort(query)[::-1] if random.random() < 0.5 else query
    return pd.DataFrame(
        {
            "n": random.permutation(ROWS),
            "share": np.where(late, random.integers(0, 40, ROWS) / 8, 1),
            "rare": pd.Series(random.choice(["z", "b"], ROWS)).where(late),
            "land": np.where(late, random.choice(["NA", "AT"], ROWS), random.choice(["US", "DE"], ROWS)),
            "user": [f"u{n}" for n in random.integers(0, 60, ROWS)],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 99, ROWS), "D"),
            "query": query,
            "w": query % 3 + 1,
            "y": pd.Series(random.integers(0, 3, ROWS), dtype="Int64").where(random.random(ROWS) > 0.05),
        }
    )


def numbered(shards):
    """All ranks' rows by data set, in the order of their numbers. Each rank must hold its own in order."""
    rows = {}
    for dataset in shards[0].rows:
        own = [shard.whole(dataset) for shard in shards if shard.batches[dataset]]
        for batch in own:
            keys = [batch.number] if batch.qid is None else [batch.number, batch.qid]
            assert (np.lexsort(keys) == np.arange(len(batch))).all()
        every = Batch.joined(own)
        every = every[np.argsort(every.number)]
        rows[dataset] = [every.number, every.features, every.label, every.weight, every.qid]
    return rows


@pytest.mark.parametrize("seed", range(12))
def test_numbered_rows_do_not_depend_on_the_layout(seed, write, as_if_large, monkeypatch):
    random = np.random.default_rng(seed)
    frame, grouped = table(random), seed % 3 == 0
    fields = {"label": "y", "weight": "w", "split": {"validation": 0.2, "test": 0.1, **SPLITS[seed % 4]}}
    fields |= {"group": "query"} if grouped else {}
    fields |= {"filter": [{"column": "n", "op": ">", "value": 200}]} if random.random() < 0.5 else {}
    objective = "rank:ndcg" if grouped else "multi:softprob"
    (alone,) = load_all(1, write("whole.parquet", frame), objective=objective, **fields)
    expected = numbered([alone])
    kept = frame[frame.y.notna() & (frame.n > (200 if "filter" in fields else -1))].n.to_numpy()
    assert sum(alone.rows.values()) == len(kept)
    assert all((kept[number] == features[:, 0]).all() for number, features, *_ in expected.values())

    monkeypatch.setattr(assignment, "RUNS_A_BLOCK", 32)
    for world in (1, 2, 3, 7):
        monkeypatch.setattr(loading, "SMALL_BYTES", random.choice([0, 0, 1 << 20]))
        suffix, threads = random.choice(SUFFIXES), int(random.choice([1, 2, 5]))
        options = {"row_group_size": random.integers(200, ROWS)} if suffix == "parquet" else {}
        cuts = [0, *np.unique(random.integers(1, ROWS, random.integers(0, 3))), ROWS]
        for index, (start, end) in enumerate(pairwise(cuts)):
            path = write(f"{world}/{index}.{suffix}", frame[start:end], **options)
        spec = data_of(path.parent, **fields)
        shards = on_ranks(world, lambda peers, s=spec, t=threads: load_rank(s, peers, objective, threads=t))
        np.testing.assert_equal(numbered(shards), expected)
        for shard in shards:
            assert (shard.schema.features, shard.digest) == (alone.schema.features, alone.digest)


@pytest.mark.parametrize("world", [2, 3, 7])
def test_ranks_own_whole_runs_and_even_shares_of_a_divided_piece(world, write, monkeypatch):
    monkeypatch.setattr(loading, "SMALL_BYTES", 0)
    rows, run = 2 * parquet.BLOCK_ROWS, parquet.BLOCK_ROWS // assignment.RUNS_A_BLOCK
    path = write("a.parquet", pd.DataFrame({"x": np.arange(rows), "y": np.arange(rows) % 2}))
    for shard in load_all(world, path, label="y"):
        runs = shard.whole().number.reshape(-1, run)
        assert (runs == runs[:, :1] // run * run + np.arange(run)).all()
        assert runs.size == pytest.approx(rows / world, rel=0.04)
