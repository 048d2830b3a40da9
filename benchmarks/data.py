"""What loading costs: CSV against pandas, compressed files, and how time and memory grow with the rows."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median
from timeit import timeit
from typing import Any

import pandas as pd
import pyarrow as pa

from benchmarks import flights
from xgbjob_api.spec.data import Data
from xgbjob_worker.data import load
from xgbjob_worker.peers import Alone

ROLES = {"label": flights.LABEL, "positive": {"above": 0}}
PARAMS = {"objective": "binary:logistic", "max_depth": 6}


def run_job(spec: dict[str, Any], folder: Path) -> tuple[float, dict[str, Any]]:
    """The wall time of `xgbjob run`, and its report."""
    job = {"apiVersion": "xgbjob.dev/v1alpha1", "kind": "XGBoostJob", "metadata": {"name": "bench"}}
    with tempfile.TemporaryDirectory(dir=folder) as home:
        (manifest := Path(home, "job.yaml")).write_text(json.dumps(job | {"spec": spec}))
        places = ["--output", f"{home}/output", "--checkpoint-dir", home]
        began = time.monotonic()
        done = subprocess.run([sys.executable, "-m", "xgbjob", "run", manifest, *places], capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode())
        return time.monotonic() - began, json.loads(Path(home, "output/report.json").read_text())


def peak_bytes(report: dict[str, Any]) -> int:
    """The sum of each worker's peak resident memory."""
    return sum(worker["memoryBytes"] for worker in report["workers"])


def load_file(path: Path, rows: int, threads: int) -> None:
    spec = Data.model_validate({"train": str(path), **ROLES})
    shard = load(spec, Alone(), path.parent, objective="binary:logistic", threads=threads)
    assert sum(map(len, shard.batches("train"))) == rows
    shard.close()


def against_pandas(folder: Path, rows: int, repeats: int) -> None:
    flights.write_csv(path := folder / "flights.csv", rows)

    def with_pandas(threads: int) -> None:
        with pd.option_context("mode.max_threads", threads):
            pd.read_csv(path).astype(dict.fromkeys(flights.TEXT, "category"))

    ours = partial(load_file, path, rows)
    print(
        f"Loading {rows:,} rows of CSV in one process, against pandas {pd.__version__}; medians of {repeats}"
    )
    for threads in sorted({1, len(os.sched_getaffinity(0))}):
        runs = [
            [timeit(partial(loader, threads), number=1) for loader in (with_pandas, ours)]
            for _ in range(repeats)
        ]
        theirs, own = map(median, zip(*runs, strict=True))
        print(f"  {threads} threads: pandas {theirs:.2f} s, xgbjob {own:.2f} s: {theirs / own:.2f}x as fast")


def compressed(folder: Path, rows: int, repeats: int) -> None:
    """Prints the time to load one compressed file on two threads, against one thread."""
    flights.write_csv(plain := folder / "flights.csv", rows)
    print(f"Loading {rows:,} rows from one compressed CSV file; medians of {repeats}")
    for codec in ("bz2", "gzip"):
        with pa.CompressedOutputStream(path := folder / f"flights.csv.{codec}", codec) as file:
            file.write(plain.read_bytes())
        runs = [
            [timeit(partial(load_file, path, rows, threads), number=1) for threads in (1, 2)]
            for _ in range(repeats)
        ]
        one, two = map(median, zip(*runs, strict=True))
        print(f"  {codec}: {one:.2f} s on one thread, {two:.2f} s on two: {two / one:.2f}x")


def growth(folder: Path, rows: int, rounds: int, airports: int) -> None:
    """Prints how time and memory grow with the rows. A job of 1,000 rows gives the workers' idle size."""
    print(f"xgbjob run, 13 columns from Parquet, {airports} airports, 2 workers, depth 6, {rounds} rounds")
    seconds, peaks = {}, {}
    for count in (1000, rows // 10, rows):
        flights.write_parquet(path := folder / "flights.parquet", count, airports)
        spec = {
            "workers": 2,
            "data": {"train": str(path), **ROLES},
            "train": {"rounds": rounds, "params": PARAMS},
        }
        seconds[count], report = run_job(spec, folder)
        peaks[count] = peak_bytes(report)
        print(f"  {count:12,} rows {seconds[count]:7.1f} s {peaks[count] / 1e6:7.0f} MB  {report['timings']}")
    print(f"  {(peaks[rows] - peaks[1000]) / rows:.1f} bytes a row above the idle size")
    print(f"  ten times the rows took {seconds[rows] / seconds[rows // 10]:.1f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000, help="CSV loading takes a tenth of them")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--airports",
        type=int,
        default=len(flights.AIRPORTS),
        help="with over 256 categories in any column, XGBoost takes two bytes for every column's bins",
    )
    parser.add_argument("--only", choices=["csv", "compressed", "growth"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only in (None, "csv"):
            against_pandas(Path(folder), options.rows // 10, options.repeats)
        if options.only in (None, "compressed"):
            compressed(Path(folder), options.rows // 10, options.repeats)
        if options.only in (None, "growth"):
            growth(Path(folder), options.rows, options.rounds, options.airports)


if __name__ == "__main__":
    main()
