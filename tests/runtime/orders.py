"""Rows with every type of column, each of which bears on the label."""

import datetime as dt

import numpy as np
import pyarrow as pa

DATA = {"label": "returned", "drop": ["id"], "categorical": ["store", "rate"], "missing": [-999]}


def table(rows=600, seed=0, strange=False):
    """`strange` rows have categories that the others lack."""
    random = np.random.default_rng(seed)

    def gaps(values, type=None):
        return pa.array([None if random.random() < 0.1 else value for value in values], type)

    day, hour, weeks = (
        random.integers(365, size=rows),
        random.integers(24, size=rows),
        random.integers(1, 9, rows),
    )
    city = random.choice(["Quito", "Århus", "Tokyo", *["Atlantis"] * strange], rows)
    store = random.choice([3, 20, 100, *[7] * strange], rows)
    rate, gift = random.choice([0.1, 0.25], rows), random.random(rows) < 0.4
    cost = np.where(random.random(rows) < 0.2, -999, random.normal(50, 20, rows).round(2))
    risk = (
        day / 365
        + hour / 24
        + (city == "Quito")
        + (store == 20)
        + (rate == 0.1)
        + gift
        + (cost > 50)
        + weeks / 8
    )
    return pa.table(
        {
            "id": np.arange(rows),
            "day": gaps(dt.date(2025, 1, 1) + dt.timedelta(each) for each in day.tolist()),
            "at": gaps(map(dt.time, hour.tolist())),
            "city": gaps(city.tolist()),
            "store": gaps(store.tolist()),
            "rate": gaps(rate.tolist(), pa.float32()),
            "gift": gaps(gift.tolist()),
            "cost[usd]": gaps(cost.tolist()),
            "weeks": weeks,
            "returned": np.where(risk > 3.6, "yes", "no"),
        }
    )


def as_text(table):
    return table.cast(pa.schema([(name, pa.string()) for name in table.column_names]))


def as_dicts(table):
    """With 0.1 for the 0.1 of a float32, which Python would make 0.10000000149."""
    rows = table.to_pylist()
    return [row | {"rate": round(row["rate"], 2)} if isinstance(row["rate"], float) else row for row in rows]
