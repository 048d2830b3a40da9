"""Held-out rows carry the input columns that the report asks for, and the model's rows stay as they are."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.unit.data.ranks import data_of, load_rank, on_ranks
from xgbjob_worker import data
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Alone

ROWS = 600
KEEP = ["id", "month", "code", "y", "carrier", "year", "query"]


@pytest.fixture
def table(write):
    """`month` and `code` are numeric features, `id` is dropped, and `year` is a partition key."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": [f"row{n}" for n in range(ROWS)],
            "month": random.choice(["1", "2", "", "-999"], ROWS),
            "code": random.choice(["007", "12", "0x10"], ROWS),
            "carrier": random.choice(["AA", "UA", ""], ROWS),
            "query": random.integers(40, size=ROWS),
            "y": random.integers(3, size=ROWS),
        }
    )
    write("d/year=2025/a.csv", frame[:400])
    return write("d/year=2026/a.csv", frame[400:]).parents[1]


@pytest.mark.parametrize(("world", "large"), [(1, False), (3, False), (3, True)])
@pytest.mark.parametrize("group", [None, "query"])
def test_held_out_rows_carry_what_predict_would_keep(table, tmp_path, request, world, large, group):
    if large:
        request.getfixturevalue("as_if_large")
    split = {"validation": 0.2, "test": 0.2}
    spec = data_of(table, label="y", drop=["id"], group=group, missing=[-999], split=split)
    plain = on_ranks(world, lambda peers: load_rank(spec, peers))
    carrying = on_ranks(world, lambda peers: load_rank(spec, peers, keep=KEEP))
    assert [(rank.fingerprint(), rank.digest, rank.warnings) for rank in carrying] == [
        (rank.fingerprint(), rank.digest, rank.warnings) for rank in plain
    ]

    schema = data.Schema(features=[data.Feature(name="query", column="query")])
    parts = data.PredictionParts(data_of(test=table), Alone(), tmp_path / "s", schema=schema, keep=KEEP)
    expected = pa.concat_tables(pa.table(parts.read(number).kept) for number in parts.numbers)
    assert set(expected["code"].to_pylist()) == {"007", "12", "0x10"}
    for rank in carrying:
        assert not rank.whole("train").kept
        for batch in [*rank.batches["validation"], *rank.batches["test"]]:
            assert pa.table(batch.kept).equals(expected.take(batch.number))


def test_positions_are_resolved_also_after_a_restart(table, tmp_path):
    spec = data_of(table, label="y", drop=["id"], split={"test": 0.5})
    options = {"objective": "", "keep": [0, "id", "carrier"]}
    first = data.load(spec, Alone(), tmp_path / "first", **options)
    kept = [batch.kept for batch in first.batches("test")]
    second = data.load(spec, Alone(), tmp_path / "second", left=tmp_path / "first", **options)
    assert first.kept == second.kept == {0: "id", "id": "id", "carrier": "carrier"}
    assert [batch.kept for batch in second.batches("test")] == kept


def test_an_unknown_column_names_the_fields(table):
    with pytest.raises(JobError, match=r"report.segments or report.predictions.keep: .* mean 'carrier'"):
        load_rank(data_of(table, label="y"), Alone(), keep=["carier"])


def test_a_slice_is_stored_without_its_parent():
    batch = data.Batch(np.zeros((10_000, 1), np.float32), kept={"id": pa.array(map(str, range(10_000)))})
    stored = pickle.dumps(data.Batch.joined([batch[5000:5002]]))
    assert len(stored) < 1000
    assert pickle.loads(stored).kept["id"].to_pylist() == ["5000", "5001"]
