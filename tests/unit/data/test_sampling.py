"""A sample must read little, and still tell how many rows the job would use."""

import bz2
import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

from tests.unit.data.test_sparse_files import field, record
from xgbjob_api.spec.data import Data
from xgbjob_worker import data
from xgbjob_worker.data import sampling
from xgbjob_worker.data.read.formats import delimited, recordio, text
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Alone

ROWS = 60_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("rows"), np.random.default_rng(0)
    columns = {"x": random.random(ROWS), "flag": random.integers(0, 2, ROWS), "y": random.random(ROWS)}
    frame = pd.DataFrame(columns | {"day": np.arange(ROWS) * 8 // ROWS})
    frame.to_parquet(folder / "a.parquet", row_group_size=ROWS // 64)
    rows = frame.to_csv(index=False).encode()
    (folder / "a.csv").write_bytes(rows)
    (folder / "a.csv.gz").write_bytes(gzip.compress(rows, 1))
    (folder / "a.csv.bz2").write_bytes(bz2.compress(rows, 1))
    with zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a.csv", rows)
    (folder / "a.libsvm").write_text("".join(f"{x} {n % 50}:{x} 70:1\n" for n, x in enumerate(frame.x)))
    return folder


@pytest.fixture
def sample(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr(delimited, "BYTES_A_COLUMN", 1)
    monkeypatch.setattr(sampling, "PROBE_BYTES", 1 << 20)

    def take(name, **fields):
        label = {} if name.endswith(("libsvm", "pb")) else {"label": "y"}
        spec = Data.model_validate({"train": str(folder / name), **label, **fields})
        return data.sample(data.LoadPlan.make(spec, Alone(), "reg:squarederror", None), tmp_path, 256)

    return take


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.csv.gz", "a.csv.bz2", "a.zip"])
def test_rows_are_counted_after_filters_and_splits(sample, name):
    found = sample(name, filter=[{"column": "flag", "op": "==", "value": 1}], split={"validation": 0.2})
    assert found.rows_read < ROWS / 3
    assert found.table.rows == pytest.approx({"train": ROWS * 0.4, "validation": ROWS * 0.1}, rel=0.15)
    assert (found.table.features, found.table.values, found.table.widest) == (3, 3, 256)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_filter_on_sorted_rows_is_judged_all_along_the_file(sample, name):
    found = sample(name, filter=[{"column": "day", "op": ">=", "value": 6}])
    assert found.table.rows["train"] == pytest.approx(ROWS / 4, rel=0.1)


def test_a_sample_that_a_filter_empties_counts_all_rows_and_says_so(sample):
    found = sample("a.csv.gz", filter=[{"column": "day", "op": "==", "value": 7}])
    assert found.table.rows["train"] == pytest.approx(ROWS, rel=0.15)
    assert "all rows are counted" in found.notes[0]


def test_a_sparse_file_counts_its_values(sample):
    table = sample("a.libsvm").table
    assert (table.sparse, table.features, table.values) == (True, 71, 2)
    assert table.rows["train"] == pytest.approx(ROWS, rel=0.05)


def test_recordio_is_counted_by_its_first_records(sample, folder, monkeypatch):
    monkeypatch.setattr(recordio, "BLOCK_BYTES", 1 << 10)
    (folder / "a.pb").write_bytes(record(field(2, field(1, bytes(8))), 1) * ROWS)
    found = sample("a.pb")
    assert (found.table.rows, found.table.features) == ({"train": ROWS}, 2)
    assert found.rows_read < 1000


def test_the_files_alone_give_the_rows_roughly(folder):
    for name in ("a.csv", "a.parquet", "a.csv.gz"):
        spec = Data(train=str(folder / name), label="y")
        table = data.table_of_files(data.LoadPlan.make(spec, Alone(), "reg:squarederror", None), 256)
        assert table.rows["train"] == pytest.approx(ROWS, rel=0.15)


def test_what_the_job_would_refuse_is_refused(sample):
    with pytest.raises(JobError, match="absent"):
        sample("a.csv", label="absent")
