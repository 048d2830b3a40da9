"""A small table with numbers, text, gaps and a label for each objective, and plain XGBoost's scores."""

import numpy as np
import pandas as pd
import xgboost

FEATURES = ["price", "city", "visits", "floor"]
CITIES = ["Zurich", "Aarhus", "Tokyo", "lagos", 'say "hi"', "Quito", "Pune"]
LARGE_BYTES = 9 << 20
"""Ranks divide the pieces of an input this large, as in real jobs. Each reads a small one whole."""


def table(rows=4000, seed=0):
    random = np.random.default_rng(seed)
    city, floor = random.integers(len(CITIES), size=rows), random.integers(-2, 4, size=rows)
    price, visits = random.normal(size=rows), random.normal(size=rows)
    amount = price * (city % 3) + np.abs(visits) + floor % 2 + random.normal(size=rows)
    query = np.arange(rows) // 8
    days = np.exp(amount / 4)
    return pd.DataFrame(
        {
            "price": np.where(random.random(rows) < 0.05, np.nan, price),
            "city": np.array(CITIES)[city],
            "visits": visits,
            "floor": floor * 10,
            "amount": amount,
            "bought": (amount > 1.5).astype(int),
            "grade": np.digitize(amount, [0, 1.5, 3]),
            "days": days,
            "days_upper": np.where(random.random(rows) < 0.3, np.inf, days),
            "query": query,
            "weight": 1 + query % 3,
        }
    )


def write_large(frame, path):
    """Writes a file that counts as large, thanks to columns that no job reads. Its pieces are uneven."""
    rows = len(frame)
    unused = pd.DataFrame(np.zeros((rows, LARGE_BYTES // (4 * rows)), np.int8)).add_prefix("unused ")
    frame.join(unused).to_parquet(path, row_group_size=rows // 16 + 2)


def assert_read_by_pieces(job, query_rows=1):
    """Ranks that each read the whole input take rows or queries in turn, and so differ by one at most."""
    rows = [worker.get("rows", 0) for worker in job.status["workers"]]
    assert max(rows) - min(rows) > query_rows


def job(
    folder, *, label="bought", rounds=20, params=None, data=None, train=None, rows=4000, large=False, **spec
):
    """Writes training and validation rows into `folder`, once, and returns a spec for them."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, seed, count in (("train", 0, rows), ("validation", 1, rows // 4)):
        if (path := folder / f"{name}.parquet").exists():
            continue
        if large and name == "train":
            write_large(table(count, seed), path)
        else:
            table(count, seed).to_parquet(path, row_group_size=max(1000, rows // 16))
    files = {name: str(folder / f"{name}.parquet") for name in ("train", "validation")}
    return {
        "workers": 2,
        "resources": {"cpu": 1},
        "data": files | {"label": label, "features": FEATURES, "categorical": ["floor"]} | (data or {}),
        "train": {"rounds": rounds, "params": {"objective": "binary:logistic"} | (params or {})}
        | (train or {}),
    } | spec


def matrix(frame, label="bought", **fields):
    """Returns a DMatrix as a user would make it: each frame has category codes of its own."""
    features = frame[FEATURES].astype({"city": "category", "floor": "category"})
    return xgboost.DMatrix(features, frame[label], enable_categorical=True, **fields)


def score(model_path, matrices, params):
    """Returns the metrics that one process of plain XGBoost gets from the saved model."""
    # The file says which booster it holds, and XGBoost 3.2 drops its trees when it is told of another.
    booster = xgboost.Booster({n: v for n, v in params.items() if n != "booster"}, model_file=model_path)
    line = booster.eval_set([(rows, name) for name, rows in matrices.items()])
    return {pair.rpartition(":")[0]: float(pair.rpartition(":")[2]) for pair in line.split("\t")[1:]}
