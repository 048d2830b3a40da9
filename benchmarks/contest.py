"""Runs one training with each contender in turn, and prints medians and their ratios to the baseline."""

import compileall
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.bare import PARAMS
from benchmarks.flights import LABEL

SCRIPTS = {"bare": "benchmarks.bare", "dask": "benchmarks.on_dask"}
SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Training:
    """The data and size of the training that every contender runs."""

    data: Path
    rounds: int
    workers: int = 2
    gpu: bool = False

    @property
    def threads(self) -> int:
        return max(1, len(os.sched_getaffinity(0)) // self.workers)

    def command(self, contender: str, folder: Path, **spec: Any) -> list[str]:
        """Returns a contender's command.

        Each scores the training rows after every round, and saves a model.
        """
        if contender in SCRIPTS:
            device = "cuda" if self.gpu else "cpu"
            arguments = [self.data, self.rounds, self.workers, self.threads, device, folder / "model.ubj"]
            return [sys.executable, "-m", SCRIPTS[contender], *map(str, arguments)]
        spec |= {
            "workers": self.workers,
            "resources": {"cpu": self.threads, "gpu": int(self.gpu)},
            "data": {"train": str(self.data), "label": LABEL, "positive": {"above": 0}},
            "train": {"rounds": self.rounds, "params": PARAMS},
        }
        return [*job_command(spec, folder), "-v"]


def job_command(spec: Mapping[str, Any], folder: Path) -> list[str]:
    """Writes a manifest into the folder, and returns the command that runs it there."""
    job = {"apiVersion": "xgbjob.dev/v1alpha1", "kind": "XGBoostJob", "metadata": {"name": "bench"}}
    (manifest := folder / "job.yaml").write_text(json.dumps(job | {"spec": spec}))
    return [sys.executable, "-m", "xgbjob", "run", str(manifest), "--checkpoint-dir", str(folder)]


def layout(workers: int) -> dict[str, Any]:
    """The fields of a spec that share all cores among so many workers."""
    return {"workers": workers, "resources": {"cpu": max(1, len(os.sched_getaffinity(0)) // workers)}}


def run_command(command: Sequence[str]) -> tuple[float, str]:
    """Returns the seconds that a command took, and its standard output."""
    began = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return time.monotonic() - began, done.stdout


@dataclass(frozen=True)
class Finished:
    """A job that has succeeded."""

    seconds: float
    status: dict[str, Any]
    output: Path


def run_job(spec: Mapping[str, Any], parent: Path) -> Finished:
    """Runs a job in a new folder under `parent`."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    output = folder / "output"
    seconds, statuses = run_command([*job_command(spec, folder), "--output", str(output), "--json"])
    return Finished(seconds, json.loads(statuses.splitlines()[-1]), output)


def compile_sources() -> None:
    """As pip does for a release, and has done for the libraries."""
    for package in ("api", "client", "worker"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


def timed(training: Training, contender: str, **spec: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = training.command(contender, Path(folder), **spec)
        began, used = time.monotonic(), _children_cpu_seconds()
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
        wall = time.monotonic() - began
    if done.returncode:
        sys.exit(f"{contender} failed:\n{done.stdout}")
    return {
        "wall time, s": wall,
        "CPU time, s": _children_cpu_seconds() - used,
        "a round, ms": 1000 * _round_seconds(done.stdout, training.rounds),
    }


def _children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _round_seconds(log: str, rounds: int) -> float:
    if printed := re.search(r'"round_seconds": ([^}]+)', log):
        return float(printed[1])
    first, *_, last = map(datetime.fromisoformat, re.findall(r"(\S+ [\d:,]+) INFO Round ", log))
    return (last - first).total_seconds() / (rounds - 1)


def peak_memory(training: Training, contender: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        return peak_memory_of(training.command(contender, Path(folder)))


def peak_memory_of(command: Sequence[str]) -> dict[str, float]:
    """Returns the peak memory of all of a command's processes together.

    Sampling costs time, so these runs are not the timed ones.
    """
    peaks = {"peak memory (PSS), MB": 0.0, "peak memory (RSS), MB": 0.0}
    root = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while root.poll() is None:
        with contextlib.suppress(psutil.Error):
            sizes = [process.memory_full_info() for process in [root, *root.children(recursive=True)]]
            now = sum(size.pss for size in sizes) / 1e6, sum(size.rss for size in sizes) / 1e6
            peaks = {name: max(peak, size) for (name, peak), size in zip(peaks.items(), now, strict=True)}
        time.sleep(SAMPLE_SECONDS)
    if root.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return peaks


def compare(title: str, training: Training, contenders: Sequence[str], repeats: int, *, memory: bool) -> None:
    """Runs the contenders and prints the table. The first is the baseline."""
    runs: dict[str, list[Mapping[str, float]]] = {contender: [] for contender in contenders}
    for _ in range(repeats):
        for contender in contenders:
            runs[contender].append(timed(training, contender))
    results = {
        contender: {name: median(run[name] for run in its) for name in its[0]}
        | (peak_memory(training, contender) if memory else {})
        for contender, its in runs.items()
    }
    print(f"\n{title}; medians of {repeats}")
    print(f"{'':24}" + "".join(f"{contender:>20}" for contender in contenders))
    for name, floor in results[contenders[0]].items():
        cells = (f"{result[name]:.2f} ({result[name] / floor:.2f}x)" for result in results.values())
        print(f"{name:24}" + "".join(f"{cell:>20}" for cell in cells), flush=True)
