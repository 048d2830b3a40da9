"""`xgbjob run` against a bare script and Dask, on the same rows, XGBoost and threads."""

import argparse
import tempfile
from pathlib import Path

import xgboost

from benchmarks.contest import Training, compare, compile_sources
from benchmarks.flights import write_integers, write_parquet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-dask", action="store_true")
    options = parser.parse_args()
    contenders = ["bare", "xgbjob"] + ([] if options.no_dask else ["dask"])
    print(f"XGBoost {xgboost.__version__}, 13 columns, depth 6, 2 workers, from Parquet")
    compile_sources()
    with tempfile.TemporaryDirectory() as folder:
        large, integers, small = (
            Path(folder, name) for name in ("large.parquet", "integers", "small.parquet")
        )
        write_parquet(large, options.rows)
        write_integers(integers, options.rows)
        write_parquet(small, 10_000)
        title, repeats = f"{options.rows:,} rows, 50 rounds", options.repeats
        compare(title, Training(large, 50), contenders, repeats, memory=True)
        compare(
            f"{title}, two files of integers", Training(integers, 50), contenders[:2], repeats, memory=True
        )
        compare("10,000 rows, 300 rounds", Training(small, 300), contenders[:2], repeats, memory=False)


if __name__ == "__main__":
    main()
