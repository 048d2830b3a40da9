"""The baseline: a careful script on `xgboost.collective`, with no fault tolerance.

It is told the vocabularies in advance, imports once and forks, and each rank reads only its own row groups.
Given a folder, each rank reads its own files, which must hold only numbers.

    python -m benchmarks.bare PATH ROUNDS WORKERS THREADS DEVICE MODEL
"""

import json
import multiprocessing
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import xgboost

from benchmarks.flights import AIRPORTS, CARRIERS, LABEL, TEXT

PARAMS = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1, "eval_metric": "logloss"}
VOCABULARIES = {"UniqueCarrier": CARRIERS, "Origin": AIRPORTS, "Dest": AIRPORTS}


class Pace(xgboost.callback.TrainingCallback):
    """Prints the mean time of the rounds after the first."""

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self.last = time.monotonic()
        if epoch == 0:
            self.first = self.last
        return False

    def after_training(self, model: Any) -> Any:
        if xgboost.collective.get_rank() == 0:
            print(json.dumps({"round_seconds": (self.last - self.first) / (model.num_boosted_rounds() - 1)}))
        return model


def read(path: Path, rank: int, workers: int) -> pd.DataFrame:
    if path.is_dir():
        own = sorted(path.iterdir())[rank::workers]
        return pa.concat_tables(pyarrow.parquet.ParquetFile(file).read() for file in own).to_pandas()
    file = pyarrow.parquet.ParquetFile(path, read_dictionary=TEXT)
    if file.num_row_groups >= workers:
        frame = file.read_row_groups(range(rank, file.num_row_groups, workers)).to_pandas()
    else:
        frame = file.read().to_pandas()[rank::workers]
    for column, vocabulary in VOCABULARIES.items():
        frame[column] = frame[column].cat.set_categories(vocabulary)
    return frame


def train(path: str, rounds: int, rank: int, workers: int, threads: int, device: str, model: str) -> None:
    pa.set_cpu_count(threads)
    frame = read(Path(path), rank, workers)
    label = frame.pop(LABEL) > 0
    types = ["c" if dtype == "category" else "q" for dtype in frame.dtypes]
    features = frame if device == "cpu" else on_gpu(frame)
    matrix = xgboost.QuantileDMatrix(
        features, label, feature_types=types, enable_categorical=True, nthread=threads
    )
    del frame, features
    params = PARAMS | {"nthread": threads, "device": device}
    booster = xgboost.train(
        params, matrix, rounds, evals=[(matrix, "train")], verbose_eval=False, callbacks=[Pace()]
    )
    if rank == 0:
        booster.save_model(model)


def on_gpu(frame: pd.DataFrame) -> Any:
    """Moves the rows to the GPU. Given a frame, XGBoost would bin it on the CPU."""
    import cupy

    features = cupy.empty(frame.shape, "float32")
    for position, (name, column) in enumerate(frame.items()):
        features[:, position] = cupy.asarray((column.cat.codes if name in TEXT else column).to_numpy())
    return features


def main(path: str, rounds: int, workers: int, threads: int, device: str, model: str) -> None:
    if workers == 1:
        return train(path, rounds, 0, 1, threads, device, model)
    tracker = xgboost.RabitTracker(workers, "127.0.0.1", sortby="task")
    tracker.start()
    arguments = tracker.worker_args()

    def work(rank: int) -> None:
        with xgboost.collective.CommunicatorContext(**arguments, dmlc_task_id=f"{rank:04d}"):
            train(path, rounds, rank, workers, threads, device, model)

    ranks = [multiprocessing.get_context("fork").Process(target=work, args=[rank]) for rank in range(workers)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))


if __name__ == "__main__":
    path, rounds, workers, threads, device, model = sys.argv[1:]
    main(path, int(rounds), int(workers), int(threads), device, model)
