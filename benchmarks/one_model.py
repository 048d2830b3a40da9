"""Whether several numbers of workers grow the same trees, on far more rows than the bins are derived from."""

import argparse
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import xgboost

from benchmarks import flights
from benchmarks.bare import PARAMS
from benchmarks.data import ROLES, run_job

HELD_OUT_ROWS = 500_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    print(f"XGBoost {xgboost.__version__}, {options.rows:,} rows, depth 6, {options.rounds} rounds")
    with tempfile.TemporaryDirectory() as name:
        folder, digests = Path(name), set()
        flights.write_parquet(train := folder / "train.parquet", options.rows)
        held_out = folder / "held.parquet"
        pa.concat_tables(flights.chunks(HELD_OUT_ROWS, seed=1)).to_pandas().to_parquet(held_out)
        for workers in options.workers:
            spec = {
                "workers": workers,
                "resources": {"cpu": 1},
                "data": {"train": str(train), "validation": str(held_out), **ROLES},
                "train": {"rounds": options.rounds, "params": PARAMS},
            }
            report = run_job(spec, folder)[1]
            digests.add(report["model"]["treesSha256"])
            print(
                f"{workers} workers: trees {report['model']['treesSha256']}, file {report['model']['sha256']}"
            )
    sys.exit(None if len(digests) == 1 else "The trees differ")


if __name__ == "__main__":
    main()
