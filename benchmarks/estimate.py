"""How near `xgbjob validate --estimate` comes to the memory and the scratch that `xgbjob run` then uses."""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import flights
from benchmarks.data import PARAMS, ROLES

XGBJOB = [sys.executable, "-m", "xgbjob"]


def write_numbers(path: Path, rows: int, columns: int, classes: int = 2, missing: float = 0) -> None:
    """Writes normal features, and a class that depends on the first two."""
    random = np.random.default_rng(0)
    features = random.standard_normal((columns, rows), np.float32)
    score = features[0] + features[1] ** 2 + random.standard_normal(rows)
    features[random.random(features.shape, np.float32) < missing] = np.nan
    table = {f"x{number}": column for number, column in enumerate(features)}
    pq.write_table(pa.table(table | {"y": score.argsort().argsort() * classes // rows}), path, 50_000)


def write_sparse(path: Path, rows: int, columns: int, values: int) -> None:
    """Writes libsvm with so many values in each row."""
    random, stride = np.random.default_rng(0), columns // values
    indices = random.integers(0, stride, (rows, values)) + np.arange(values) * stride
    cells = np.stack([indices, random.integers(1, 1000, (rows, values))], axis=2).reshape(rows, -1)
    np.savetxt(path, np.column_stack([cells[:, 1] > 500, cells]), "%d" + " %d:%d" * values)


def write_gzip(path: Path, rows: int) -> None:
    flights.write_csv(plain := path.with_suffix(""), rows)
    subprocess.run(["gzip", "-1", plain], check=True)


FILES: dict[str, Callable[[Path], None]] = {
    "flights.parquet": partial(flights.write_parquet, rows=2_000_000),
    "few-airports.parquet": partial(flights.write_parquet, rows=2_000_000, airports=200),
    "flights.csv.gz": partial(write_gzip, rows=2_000_000),
    "small.csv": partial(flights.write_csv, rows=20_000),
    "narrow.parquet": partial(write_numbers, rows=2_000_000, columns=4),
    "wide.parquet": partial(write_numbers, rows=50_000, columns=500),
    "gaps.parquet": partial(write_numbers, rows=500_000, columns=50, missing=0.1),
    "classes.parquet": partial(write_numbers, rows=1_000_000, columns=8, classes=10),
    "sparse.libsvm": partial(write_sparse, rows=300_000, columns=2000, values=20),
}


@dataclass(frozen=True)
class Shape:
    """One job to estimate and to run."""

    file: str
    data: dict[str, Any]
    params: dict[str, Any] = field(default_factory=dict)
    workers: int = 1
    rounds: int = 3


Y = {"label": "y"}
SHAPES = {
    "small": Shape("small.csv", ROLES),
    "flights": Shape("flights.parquet", ROLES),
    "flights, 2 workers": Shape("flights.parquet", ROLES, workers=2),
    "narrow": Shape("narrow.parquet", Y),
    "wide": Shape("wide.parquet", Y),
    "missing values": Shape("gaps.parquet", Y),
    "sparse": Shape("sparse.libsvm", {}),
    "10 classes": Shape("classes.parquet", Y, {"objective": "multi:softprob"}, rounds=2),
    "external memory": Shape("flights.parquet", ROLES | {"externalMemory": True}),
    "depth 14": Shape("flights.parquet", ROLES, {"max_depth": 14}),
    "gzip, filter, split": Shape(
        "flights.csv.gz",
        ROLES | {"filter": [{"column": "Month", "op": "<", "value": 10}], "split": {"validation": 0.2}},
    ),
    "200 airports, AUC": Shape("few-airports.parquet", ROLES, {"eval_metric": "auc"}),
    "approx": Shape("narrow.parquet", Y, {"tree_method": "approx"}, rounds=2),
    "500 deep rounds": Shape(
        "small.csv", {"label": flights.LABEL}, {"objective": "reg:squarederror", "max_depth": 10}, rounds=500
    ),
}


def write_manifest(shape: Shape, folder: Path) -> Path:
    if not (path := folder / shape.file).exists():
        FILES[shape.file](path)
    spec = {
        "workers": shape.workers,
        "resources": {"cpu": 1},
        "data": {"train": str(path), **shape.data},
        "train": {"rounds": shape.rounds, "params": PARAMS | shape.params},
    }
    job = {"apiVersion": "xgbjob.dev/v1alpha1", "kind": "XGBoostJob", "metadata": {"name": "bench"}}
    (manifest := folder / "job.yaml").write_text(json.dumps(job | {"spec": spec}))
    return manifest


def measure(manifest: Path) -> dict[str, int]:
    """Runs the job, and returns the peaks of its largest worker and of its tracker, in bytes."""
    scratch = tracker = 0
    with tempfile.TemporaryDirectory(dir=manifest.parent) as home, Path(home, "status").open("w") as status:
        command = [*XGBJOB, "run", str(manifest), "--json", "--output", "output", "--checkpoint-dir", "."]
        run = subprocess.Popen(
            command, cwd=home, env=os.environ | {"TMPDIR": home}, stdout=status, stderr=subprocess.DEVNULL
        )
        while run.poll() is None:
            time.sleep(0.05)
            with contextlib.suppress(OSError, IndexError):  # Files and processes come and go.
                files = Path(home).glob("*/worker-0.0/**/*")
                scratch = max(scratch, sum(file.stat().st_size for file in files))
                pid = re.findall(r'"tracker": ?\{"pid": ?(\d+)', Path(status.name).read_text())[0]
                peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
                tracker = int(peak) << 10
        if run.returncode:
            sys.exit(Path(status.name).read_text()[-2000:])
        workers = json.loads(Path(home, "output/report.json").read_text())["workers"]
    return {
        "memory": max(each["memoryBytes"] for each in workers),
        "scratch": scratch,
        "trackerMemory": tracker,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SHAPES, action="append")
    options = parser.parse_args()
    print("Estimated / measured, in MiB")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only or SHAPES:
            manifest = write_manifest(SHAPES[name], Path(folder))
            answer = subprocess.check_output([*XGBJOB, "validate", "--estimate", "--json", manifest])
            estimated = json.loads(answer)["peakBytes"]
            cells = (
                f"{what} {estimated[what] >> 20:4} / {peak >> 20:4} = {estimated[what] / peak:.2f}"
                for what, peak in measure(manifest).items()
            )
            print(f"  {name:20}", *cells, sep="   ", flush=True)


if __name__ == "__main__":
    main()
