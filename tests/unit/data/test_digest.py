"""The digest by which a job finds its checkpoints."""

import numpy as np
import pandas as pd
import pytest

from tests.unit.data.ranks import data_of, on_ranks
from xgbjob_worker.data import load

ROWS = 1000
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": np.where(RANDOM.random(ROWS) < 0.1, np.nan, RANDOM.integers(1000, size=ROWS) / 8),
        "city": RANDOM.choice(["Pune", "Quito", "Oslo"], ROWS),
        "w": 1.0,
        "query": np.arange(ROWS) // 5,
        "y": RANDOM.integers(4, size=ROWS),
    }
)


def digest(path, world=1, objective="reg:squarederror", **fields):
    spec = data_of(path, **fields)
    digests = on_ranks(world, lambda peers: load(spec, peers, path.parent / "s", objective=objective).digest)
    assert all(each == digests[0] for each in digests)
    return digests[0]


@pytest.mark.parametrize(
    "fields", [{}, {"split": {"validation": 0.2, "test": 0.1}}, {"group": "query", "objective": "rank:ndcg"}]
)
def test_it_depends_on_neither_the_workers_nor_the_files(write, as_if_large, fields):
    paths = [write("t.csv", TABLE), write("t.parquet", TABLE, row_group_size=170)]
    first, *others = (digest(path, world, label="y", **fields) for path in paths for world in (1, 2, 5))
    assert others == [first] * 5


def test_any_change_to_the_rows_changes_it(write):
    def changed(row, **cells):
        table = TABLE.copy()
        for column, value in cells.items():
            table.loc[row, column] = value
        return table

    tables = [
        TABLE,
        changed(7, x=0.3),
        changed(8, x=0.3),
        changed(7, city="Rome"),
        changed(7, y=9),
        changed(7, w=2),
        TABLE.iloc[::-1],
        TABLE.iloc[:-1],
    ]
    digests = {digest(write("t.csv", table), label="y", weight="w")["train"] for table in tables}
    assert len(digests) == len(tables)


def test_sparse_rows_count_by_index_and_value(write):
    texts = [
        "1 0:1 2:3\n0\n0 1:1\n",
        "1 1:1 2:3\n0\n0 1:1\n",
        "1 0:1 2:4\n0\n0 1:1\n",
        "1 0:1\n0 2:3\n0 1:1\n",
    ]
    assert len({digest(write("t.libsvm", text))["train"] for text in texts}) == len(texts)


def test_its_value_is_that_of_stored_checkpoints(write):
    path = write("t.csv", "x,city,w,y\n1.5,b,1,0\n,a,2,1\n")
    assert digest(path, label="y", weight="w") == {"train": 14499261291334421021}
    assert digest(write("t.libsvm", "1 0:1 2:3\n0 1:1\n")) == {"train": 3665355699167708071}
