"""What a SIGKILL, a suspension, margins, checkpoints and an initial model add to `xgbjob run`.

Most are far smaller than the noise between two whole runs. So rank 0 notes when each round ends, and a
cost is read from the rounds around it. Checkpoints are timed on a small data set, where they stand out:
their cost follows the trees and not the rows.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median

import pyarrow.parquet
import xgboost

from benchmarks.bare import PARAMS
from benchmarks.contest import Training, timed
from benchmarks.data import ROLES, run_job
from benchmarks.flights import LABEL, TEXT, write_parquet
from xgbjob_api.spec import Checkpoint
from xgbjob_worker.boosting.training.any_layout.from_margins import MARGIN_ROUNDS

REPEATS = 3
APART = 37
"""The rounds between two repeats of a fault, so that each comes at another distance from the last margins."""
SETTLE = 5
"""The rounds after a kill by which the job is back at its pace."""
SMALL_ROUNDS = 500
HOOK = """
import os, signal, sys, time
from pathlib import Path

folder = Path(__file__).parent

def noted(update):
    def update_and_note(booster, rows, index, *arguments, **options):
        from xgboost.collective import get_rank, is_distributed
        trains = is_distributed() and rows.num_row() > 1000
        if trains and get_rank() == 1 and (order := folder / f"kill-{index}").exists():
            order.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        update(booster, rows, index, *arguments, **options)
        if trains and get_rank() == 0:
            with (folder / "rounds").open("a") as rounds:
                print(index + 1, time.monotonic(), file=rounds)
    return update_and_note

class Hook:
    def find_spec(self, name, *_):
        if name == "xgboost.training":
            from xgboost.core import Booster
            Booster.update = noted(Booster.update)

sys.meta_path.insert(0, Hook())
"""
"""A `sitecustomize` that notes when rounds end, and kills rank 1 after N rounds if `kill-N` exists."""


class Job:
    """One job in a folder of its own, which can be run again to resume it."""

    def __init__(self, training: Training, folder: Path, kills: list[int]) -> None:
        self._training, self._folder = training, Path(tempfile.mkdtemp(dir=folder))
        (self._folder / "sitecustomize.py").write_text(HOOK)
        for round_ in kills:
            (self._folder / f"kill-{round_}").touch()
        self.ends: dict[int, float] = {}
        """When each round ended."""
        self.status: dict[str, dict[str, str]] = {}

    def run(self, suspend_at: int | None = None) -> float:
        """Runs it to its end, or until it is suspended. Returns the time until its first new round."""
        command = self._training.command("xgbjob", self._folder, runPolicy={"backoffLimit": 100})
        env = os.environ | {"PYTHONPATH": os.pathsep.join([str(self._folder), *sys.path])}
        began = time.monotonic()
        with subprocess.Popen(
            [*command, "--json"], env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as job:
            assert job.stdout
            for status in map(json.loads, job.stdout):
                if suspend_at and status.get("progress", {}).get("round", 0) >= suspend_at:
                    job.send_signal(signal.SIGINT)
                    suspend_at = None
        assert status["phase"] in ("Succeeded", "Suspended"), status
        self.status = status
        lines = map(str.split, (self._folder / "rounds").read_text().splitlines())
        self.ends = {int(round_): float(end) for round_, end in lines}
        return min(end for end in self.ends.values() if end > began) - began

    def added_by_kill(self, at: int) -> float:
        pace = (self.ends[at + 4 * SETTLE] - self.ends[at + SETTLE]) / (3 * SETTLE)
        return self.ends[at + SETTLE] - self.ends[at - 1] - (SETTLE + 1) * pace

    def margins_share(self, first: int, last: int) -> float:
        """What the two rounds after each keeping of margins take more than those around them, as a share."""
        added, cycles = [], []
        for at in range(first - first % MARGIN_ROUNDS, last, MARGIN_ROUNDS):
            around = (self.ends[at] - self.ends[at - 2] + self.ends[at + 4] - self.ends[at + 2]) / 2
            added.append(self.ends[at + 2] - self.ends[at] - around)
            cycles.append(self.ends[at + MARGIN_ROUNDS] - self.ends[at])
        return mean(added) / mean(cycles)


def replay_seconds(model: str, data: Path, rounds: int, threads: int) -> float:
    """What plain XGBoost takes to run the trees over one worker's shard."""
    file = pyarrow.parquet.ParquetFile(data, read_dictionary=TEXT)
    frame = file.read_row_groups(range(0, file.num_row_groups, 2)).to_pandas().drop(columns=LABEL)
    booster = xgboost.Booster({"nthread": threads}, model_file=model)
    matrix = xgboost.QuantileDMatrix(frame, enable_categorical=True, nthread=threads)
    began = time.monotonic()
    booster.predict(matrix, output_margin=True, iteration_range=(0, rounds))
    return time.monotonic() - began


def losses(data: Path, folder: Path, early: int, middle: int, late: int) -> float:
    """Prints what kills, a suspension and margins cost. Returns the time of a round."""
    short = [Job(Training(data, early + 4 * SETTLE), folder, [early]) for _ in range(REPEATS)]
    cold = median(job.run() for job in short)
    kills = {at: [at + APART * n for n in range(REPEATS)] for at in (middle, late)}
    stops = [late + APART * (REPEATS + n) for n in range(REPEATS)]
    training = Training(data, stops[-1] + APART)
    long = Job(training, folder, kills[middle] + kills[late])
    _, *resumed = (long.run(stop) for stop in [*stops, None])

    added = {early: [job.added_by_kill(early) for job in short]}
    added |= {at: list(map(long.added_by_kill, rounds)) for at, rounds in kills.items()}
    replays = {at: replay_seconds(long.status["model"]["uri"], data, at, training.threads) for at in added}

    def show(what: str, seconds: list[float], at: int) -> None:
        print(
            f"{what}: {median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f}), "
            f"{median(seconds) / replays[at]:.3f}x one replay of {replays[at]:.1f} s"
        )

    for at, seconds in added.items():
        show(f"a SIGKILL at round {at} adds", seconds, at)
    show(
        f"resuming at round {stops[0]} adds to a cold start of {cold:.2f} s",
        [s - cold for s in resumed],
        late,
    )
    calm = kills[middle][-1] + APART, late - APART
    print(f"keeping margins adds {long.margins_share(*calm):.2%} to training")
    return (long.ends[calm[1]] - long.ends[calm[0]]) / (calm[1] - calm[0])


def checkpoints(data: Path, pace: float) -> None:
    policies = {"everyRounds": round(Checkpoint().every_seconds / pace)}, {"everySeconds": 10**6}
    training = Training(data, SMALL_ROUNDS)
    pairs = [
        [timed(training, "xgbjob", checkpoint=p)["a round, ms"] for p in policies] for _ in range(REPEATS)
    ]
    added = median(often - never for often, never in pairs) / 1000
    print(f"default checkpoints add {added / pace:.2%} to rounds of {1000 * pace:.0f} ms")


def initial_model(data: Path, folder: Path) -> None:
    spec = {"workers": 2, "resources": {"cpu": 1}, "data": {"train": str(data), **ROLES}}
    train = {"rounds": SMALL_ROUNDS, "params": PARAMS}
    (job := Job(Training(data, SMALL_ROUNDS), folder, [])).run()
    trains = train, train | {"initialModel": job.status["model"]["uri"]}
    pairs = [[run_job(spec | {"train": each}, folder)[0] for each in trains] for _ in range(REPEATS)]
    fresh, continued = map(median, zip(*pairs, strict=True))
    print(f"{SMALL_ROUNDS} rounds more on an initial model: {continued:.1f} s, {continued / fresh:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--kills", type=int, nargs=3, default=[25, 400, 2000], metavar="ROUND")
    options = parser.parse_args()
    print(f"XGBoost {xgboost.__version__}, {options.rows:,} rows, depth 6, 2 workers; medians of {REPEATS}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_parquet(data := folder / "flights.parquet", options.rows)
        write_parquet(small := folder / "small.parquet", 20_000)
        checkpoints(small, losses(data, folder, *options.kills))
        initial_model(small, folder)


if __name__ == "__main__":
    main()
