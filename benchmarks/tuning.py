"""A search in one job, against a hand-written Optuna loop and against one job for each trial.

All have the same cores, and the same files of training, validation and test rows.
"""

import argparse
import json
import re
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import xgboost

from benchmarks import flights, optuna_loop
from benchmarks.bare import PARAMS
from benchmarks.contest import (
    Finished,
    compile_sources,
    job_command,
    layout,
    peak_memory_of,
    run_command,
    run_job,
)
from benchmarks.paired_loss import difference, row_losses
from xgbjob_worker.tuning.study import FIRST_RUNG

ROUNDS, PATIENCE = 100, 10
MEMORY_ROUNDS = 10
WORKERS = 2
SEEDS = 3
METRIC = "validation-logloss"
SPACE: dict[str, dict[str, Any]] = {
    "max_depth": {"min": 3, "max": 8},
    "eta": {"min": 0.03, "max": 0.5, "log": True},
    "min_child_weight": {"min": 1.0, "max": 300.0, "log": True},
    "lambda": {"min": 0.1, "max": 100.0, "log": True},
    "colsample_bytree": {"min": 0.5, "max": 1.0},
}
FIRST = PARAMS | {"min_child_weight": 1.0, "lambda": 1.0, "colsample_bytree": 1.0}
LABELLED = {"label": flights.LABEL, "positive": {"above": 0}}
PARTS = ("loop", "jobs", "memory", "report")


@dataclass(frozen=True)
class Search:
    """The files and the number of trials that every contender has."""

    folder: Path
    trials: int

    def write(self, rows: int) -> None:
        for seed, (name, size) in enumerate(
            {"train": rows, "validation": rows // 5, "test": rows // 5}.items()
        ):
            table = pa.concat_tables(flights.chunks(size, seed))
            pyarrow.parquet.write_table(table, self.file(name), row_group_size=flights.CHUNK_ROWS)

    def file(self, name: str) -> str:
        return str(self.folder / f"{name}.parquet")

    def plain(self, params: dict[str, Any], workers: int) -> dict[str, Any]:
        """The spec of one training."""
        data = LABELLED | {name: self.file(name) for name in ("train", "validation", "test")}
        train = {"rounds": ROUNDS, "params": params, "earlyStopping": {"rounds": PATIENCE}}
        return layout(workers) | {"data": data, "train": train}

    def tuned(self, workers: int) -> dict[str, Any]:
        return self.plain(FIRST, workers) | {"tune": {"trials": self.trials, "space": SPACE}}


def trials_of(job: Finished) -> list[dict[str, Any]]:
    return pyarrow.parquet.read_table(job.output / "trials.parquet").to_pylist()


def show(name: str, seconds: float, baseline: float, note: str) -> None:
    print(f"  {name:28}{seconds:8.1f} s ({seconds / baseline:.2f}x)   {note}", flush=True)


def against_a_loop(search: Search, ours: Finished) -> None:
    assert optuna_loop.FIRST_RUNG == FIRST_RUNG
    trials = [FIRST | {name: trial[f"param_{name}"] for name in SPACE} for trial in trials_of(ours)]
    pruned_at = [trial["rounds_run"] if trial["state"] == "pruned" else None for trial in trials_of(ours)]
    (search.folder / "trials.json").write_text(json.dumps([trials, pruned_at]))
    arguments = map(str, (search.folder, ROUNDS, PATIENCE))
    seconds, rounds = run_command([sys.executable, "-m", "benchmarks.optuna_loop", *arguments])
    print("\nThe same trials and pruner (target: at most 1.1x)")
    show("Optuna loop, one process", seconds, seconds, f"{int(rounds)} rounds")
    for name, job in ("1 worker", run_job(search.tuned(1), search.folder)), (f"{WORKERS} workers", ours):
        ran = sum(trial["rounds_run"] for trial in trials_of(job))
        show(
            f"xgbjob, {name}", job.seconds, seconds, f"{ran} rounds, {job.status['tuning']['pruned']} pruned"
        )


def against_a_job_each(search: Search, ours: Finished) -> None:
    jobs: list[Finished] = []

    def objective(trial: optuna.Trial) -> float:
        params = dict(FIRST)
        for name, bounds in SPACE.items():
            suggest = trial.suggest_int if isinstance(bounds["min"], int) else trial.suggest_float
            params[name] = suggest(name, bounds["min"], bounds["max"], log=bounds.get("log", False))
        jobs.append(run_job(search.plain(params, WORKERS), search.folder))
        return jobs[-1].status["metrics"][METRIC]

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.enqueue_trial({name: FIRST[name] for name in SPACE})
    began = time.monotonic()
    study.optimize(objective, search.trials)
    seconds = time.monotonic() - began

    rows = pd.read_parquet(search.file("test"))
    theirs, own = (
        row_losses(job.output, rows, rows[flights.LABEL] > 0) for job in (jobs[study.best_trial.number], ours)
    )
    print(f"\nTPE on the same space, {WORKERS} workers (target: at most 0.33x, and as good within noise)")
    show("a job for each trial", seconds, seconds, f"test log loss {theirs.mean():.5f}")
    show("xgbjob", ours.seconds, seconds, f"test log loss {own.mean():.5f}: {difference(own, theirs)}")
    for seed in range(1, SEEDS):  # Two searches also differ by what they happen to draw.
        spec = search.tuned(WORKERS)
        job = run_job(spec | {"tune": spec["tune"] | {"seed": seed}}, search.folder)
        own = row_losses(job.output, rows, rows[flights.LABEL] > 0)
        show(f"xgbjob, seed {seed}", job.seconds, seconds, f"{own.mean():.5f}: {difference(own, theirs)}")


def memory_of_folds(search: Search) -> None:
    print(f"\nPeak memory of all processes, {MEMORY_ROUNDS} rounds a trial (target: at most 1.5x)")
    baseline: dict[str, float] = {}
    for name, split in ("one split", {"validation": 0.2}), ("5 folds", {"folds": 5}):
        spec = search.tuned(WORKERS)
        spec["data"] = LABELLED | {"train": search.file("train"), "split": split}
        spec["train"]["rounds"] = MEMORY_ROUNDS
        peaks = peak_memory_of(job_command(spec, Path(tempfile.mkdtemp(dir=search.folder))))
        baseline = baseline or peaks
        cells = (f"{kind}: {peak:.0f} ({peak / baseline[kind]:.2f}x)" for kind, peak in peaks.items())
        print(f"  {name:12}" + "   ".join(cells), flush=True)


def cost_of_the_report(folder: Path, rows: int) -> None:
    """Compares the time that the speed benchmark's job logs for its findings with the rest of its time."""
    flights.write_parquet(file := folder / "speed.parquet", rows)
    print(f"\nThe report's findings, {rows:,} rows, 50 rounds (target: at most 5% more time)")
    for name, held_out in ("as it is", {}), ("a fifth held out", {"split": {"test": 0.2}}):
        data = LABELLED | {"train": str(file)} | held_out
        job = run_job(layout(WORKERS) | {"data": data, "train": {"rounds": 50, "params": PARAMS}}, folder)
        log = (job.output / "logs/train.log").read_text()
        seconds = max(map(float, re.findall(r"findings in ([\d.]+) s", log)))
        print(f"  {name:18}{seconds:.2f} s of {job.seconds:.2f} s: {seconds / (job.seconds - seconds):+.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000, help="to train on; a fifth as many validate")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    print(
        f"XGBoost {xgboost.__version__}, Optuna {optuna.__version__}, {options.rows:,} rows, "
        f"{options.trials} trials of up to {ROUNDS} rounds"
    )
    compile_sources()
    with tempfile.TemporaryDirectory() as folder:
        search = Search(Path(folder), options.trials)
        search.write(options.rows)
        if {"loop", "jobs"} & set(options.only):
            ours = run_job(search.tuned(WORKERS), search.folder)
        if "loop" in options.only:
            against_a_loop(search, ours)
        if "jobs" in options.only:
            against_a_job_each(search, ours)
        if "memory" in options.only:
            memory_of_folds(search)
        if "report" in options.only:
            cost_of_the_report(search.folder, 4 * options.rows)


if __name__ == "__main__":
    main()
