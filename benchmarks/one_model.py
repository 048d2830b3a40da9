"""Whether several numbers of workers grow the same trees, and how their loss compares with plain XGBoost's.

The rows are far more than the bins are derived from. Plain XGBoost sketches all of them, in one process.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import xgboost

from benchmarks import flights
from benchmarks.bare import PARAMS, VOCABULARIES
from benchmarks.data import ROLES, run_job

HELD_OUT_ROWS = 500_000


def matrix_of(frame: pd.DataFrame) -> xgboost.DMatrix:
    frame = frame.astype({name: pd.CategoricalDtype(words) for name, words in VOCABULARIES.items()})
    label = frame.pop(flights.LABEL) > 0
    return xgboost.DMatrix(frame, label, enable_categorical=True)


def plain_losses(train: Path, held_out: Path, rounds: int) -> list[float]:
    """The held-out loss of `xgboost.train` after each round."""
    scores: dict[str, dict[str, list[float]]] = {}
    rows, evals = matrix_of(pd.read_parquet(train)), [(matrix_of(pd.read_parquet(held_out)), "held")]
    xgboost.train(PARAMS, rows, rounds, evals=evals, evals_result=scores, verbose_eval=False)
    return scores["held"]["logloss"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--plain", action="store_true", help="also train with xgboost.train, in memory")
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
        if options.plain:
            ratios = np.divide(
                report["history"]["validation-logloss"], plain_losses(train, held_out, options.rounds)
            )
            print(f"held-out loss against xgboost.train: {ratios[-1] - 1:+.4%} at the end", end=", ")
            print(f"and from {ratios.min() - 1:+.4%} to {ratios.max() - 1:+.4%} over all rounds")
    sys.exit(None if len(digests) == 1 else "The trees differ")


if __name__ == "__main__":
    main()
