"""What taking the bins from a sample does to the held-out loss, against `xgboost.train` on all rows.

XGBoost's own sketch follows the order of the rows. So it also trains on them shuffled, which shows how far
it is from itself.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import xgboost

from benchmarks import flights
from benchmarks.bare import PARAMS, VOCABULARIES
from benchmarks.data import run_job
from benchmarks.estimate import write_numbers

HELD_OUT_ROWS, ROUNDS, SHUFFLES = 500_000, 200, 2


def numbers(rows: int, folder: Path) -> pd.DataFrame:
    write_numbers(path := folder / "numbers.parquet", rows, columns=4)
    return pd.read_parquet(path)


def delays(rows: int, _: Path) -> pd.DataFrame:
    frame = pa.concat_tables(flights.chunks(rows)).to_pandas()
    frame["y"] = (frame.pop(flights.LABEL) > 0).astype(int)
    return frame.astype({name: pd.CategoricalDtype(sorted(words)) for name, words in VOCABULARIES.items()})


def plain_loss(train: pd.DataFrame, held_out: pd.DataFrame) -> float:
    rows, held = (
        xgboost.DMatrix(frame.drop(columns="y"), frame["y"], enable_categorical=True)
        for frame in (train, held_out)
    )
    return float(xgboost.train(PARAMS, rows, ROUNDS).eval(held).rpartition(":")[2])


def our_loss(train: pd.DataFrame, held_out: pd.DataFrame, folder: Path) -> float:
    data = {"label": "y"}
    for name, frame in (("train", train), ("validation", held_out)):
        frame.to_parquet(path := folder / f"{name}.parquet", index=False)
        data[name] = str(path)
    report = run_job({"data": data, "train": {"rounds": ROUNDS, "params": PARAMS}}, folder)[1]
    return float(report["metrics"]["validation-logloss"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    rows = parser.parse_args().rows
    print(f"XGBoost {xgboost.__version__}, {rows:,} rows, depth 6, {ROUNDS} rounds")
    for make in (numbers, delays):
        with tempfile.TemporaryDirectory() as name:
            frame = make(rows + HELD_OUT_ROWS, Path(name))
            train, held_out = frame[:rows], frame[rows:]
            ours, plain = our_loss(train, held_out, Path(name)), plain_loss(train, held_out)
        shuffled = [plain_loss(train.sample(frac=1, random_state=seed), held_out) for seed in range(SHUFFLES)]
        others = ", ".join(f"{loss / plain - 1:+.3%}" for loss in shuffled)
        print(
            f"{make.__name__}: xgboost.train {plain:.5f}, xgbjob {ours / plain - 1:+.3%}, shuffled {others}"
        )


if __name__ == "__main__":
    main()
