"""What `xgbjob.load` adds to the prediction of one row: `python -m benchmarks.serving`.

It is compared with `inplace_predict` on a row that is already a float32 array. The figures are medians of the
CPU time of a call, over different rows, and the two take turns. It fails if one is above the target.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import xgbjob

TARGET_MS = 1
CALLS = 300
JOB = """
apiVersion: xgbjob.dev/v1alpha1
kind: XGBoostJob
metadata: {name: serving}
spec:
  workers: 1
  data: {train: rows.parquet, label: label, missing: [-999]}
  train: {rounds: 100, params: {objective: "binary:logistic"}}
  output: out
"""


def table(numbers: int, categories: int, rows: int = 1000) -> pd.DataFrame:
    """A date as text, numbers of which half are whole and some are -999, and categories."""
    random = np.random.default_rng(0)
    columns: dict[str, Any] = {
        "day": (np.datetime64("2025-01-01") + random.integers(365, size=rows)).astype(str)
    }
    for n in range(numbers):
        values = random.integers(100, size=rows) if n % 2 else random.normal(size=rows)
        columns[f"number{n}"] = np.where(random.random(rows) < 0.1, -999, values)
    for n in range(categories):
        columns[f"category{n}"] = random.choice([f"kind {k}" for k in range(20)], rows)
    return pd.DataFrame(columns | {"label": random.choice(["no", "yes"], rows)})


def milliseconds(call: Callable[[], object]) -> float:
    start = time.thread_time()
    call()
    return 1000 * (time.thread_time() - start)


def measure(numbers: int, categories: int) -> float:
    """Prints one line of the table, and returns the most that a form of rows adds."""
    frame = table(numbers, categories)
    with tempfile.TemporaryDirectory() as folder:
        frame.to_parquet(Path(folder, "rows.parquet"))
        command = [sys.executable, "-m", "xgbjob", "run", "-"]
        subprocess.run(command, input=JOB, text=True, cwd=folder, check=True, capture_output=True)
        model = xgbjob.load(Path(folder, "out"))
    frame = frame.drop(columns="label")[:CALLS]
    frame.loc[::10, "category0"] = "unseen"
    arrow = pa.Table.from_pandas(frame)
    forms = {
        "dicts": [[row] for row in arrow.to_pylist()],
        "Arrow": [arrow.slice(n, 1) for n in range(CALLS)],
        "pandas": [pd.DataFrame([row]) for row in arrow.to_pylist()],
    }
    bare = partial(model.booster.inplace_predict, np.ones((1, frame.shape[1]), np.float32))
    alone, added = [], {}
    for name, rows in forms.items():
        pairs = [(milliseconds(partial(model.predict, row)), milliseconds(bare)) for row in rows]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        alone.append(theirs)
        added[name] = ours - theirs
    cells = ", ".join(f"{name} +{ms:.2f} ms" for name, ms in added.items())
    print(f"{frame.shape[1]} columns: inplace_predict {statistics.median(alone):.2f} ms, {cells}", flush=True)
    return max(added.values())


def main() -> None:
    if (most := max(measure(*shape) for shape in [(6, 3), (24, 5), (89, 10)])) > TARGET_MS:
        sys.exit(f"A row takes {most:.2f} ms more, and the target is {TARGET_MS} ms.")


if __name__ == "__main__":
    main()
