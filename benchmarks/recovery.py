"""What a SIGKILL and default checkpointing add to `xgbjob run`.

Both are far smaller than the noise between two whole runs. So a kill's cost is read from the run that it
hits, as the delay in reaching a later round. And the same checkpoints are timed on a small data set, where
they stand out: their cost follows the trees and not the rows.
"""

import argparse
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import pyarrow.parquet
import xgboost

from benchmarks.contest import Training, timed
from benchmarks.flights import LABEL, TEXT, write_parquet
from xgbjob_api.spec import Checkpoint

KILLS = (25, 400)
ROUNDS = 500
SETTLE = 10
"""Rounds after a kill by which the job is back at its pace."""


def run_with_kills(training: Training, folder: Path) -> tuple[dict[int, float], dict[int, int], str]:
    """When each round that a status named was reached, the round of each kill, and the model's path."""
    reached: dict[int, float] = {}
    killed: dict[int, int] = {}
    command = [*training.command("xgbjob", folder), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        assert job.stdout
        for status in map(json.loads, job.stdout):
            round_ = status.get("progress", {}).get("round", 0)
            reached.setdefault(round_, time.monotonic())
            for target in KILLS:
                if round_ >= target and target not in killed:
                    os.kill(status["workers"][1]["pid"], signal.SIGKILL)
                    killed[target] = round_
    assert (status["phase"], status["restarts"]) == ("Succeeded", len(KILLS)), status
    return reached, killed, status["model"]["uri"]


def replay_seconds(model: str, data: Path, rounds: int, threads: int) -> float:
    """What plain XGBoost takes to run the trees over one worker's shard."""
    file = pyarrow.parquet.ParquetFile(data, read_dictionary=TEXT)
    frame = file.read_row_groups(range(0, file.num_row_groups, 2)).to_pandas().drop(columns=LABEL)
    booster = xgboost.Booster({"nthread": threads}, model_file=model)
    matrix = xgboost.QuantileDMatrix(frame, enable_categorical=True, nthread=threads)
    began = time.monotonic()
    booster.predict(matrix, output_margin=True, iteration_range=(0, rounds))
    return time.monotonic() - began


def checkpoint_seconds(folder: Path, every_rounds: int, repeats: int) -> float:
    write_parquet(data := folder / "small.parquet", 20_000)
    policies = {"everyRounds": every_rounds}, {"everySeconds": 10**6}
    pairs = [
        [timed(Training(data, ROUNDS), "xgbjob", checkpoint=p)["a round, ms"] for p in policies]
        for _ in range(repeats)
    ]
    return median(often - never for often, never in pairs) * ROUNDS / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print(f"XGBoost {xgboost.__version__}, {options.rows:,} rows, depth 6, {ROUNDS} rounds, 2 workers")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_parquet(data := folder / "flights.parquet", options.rows)
        training = Training(data, ROUNDS)
        reached, killed, model = run_with_kills(training, folder)

        def seconds_from(start: int, rounds: int) -> tuple[int, float]:
            end = min(round_ for round_ in reached if round_ >= start + rounds)
            return end, reached[end] - reached[start]

        paces = []
        for at in killed.values():
            settled, seconds = seconds_from(at, SETTLE)
            later, calm = seconds_from(settled, 3 * SETTLE)
            paces.append(pace := calm / (later - settled))
            added = seconds - (settled - at) * pace
            replay = replay_seconds(model, data, at, training.threads)
            print(f"SIGKILL at round {at}: adds {added:.1f} s; one replay of the trees takes {replay:.1f} s")
        pace = median(paces)
        cost = checkpoint_seconds(folder, round(Checkpoint().every_seconds / pace), options.repeats)
        print(f"default checkpoints: add {cost:.2f} s to {ROUNDS * pace:.0f} s, {cost / (ROUNDS * pace):.2%}")


if __name__ == "__main__":
    main()
