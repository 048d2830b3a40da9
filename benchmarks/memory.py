"""The memory that checkpointing, finishing, resuming and evaluating add, relative to the model's size.

A small CSV grows a large model under `xgbjob run`. Its rank is held between rounds, while the peak resident
memory of the rank and of the tracker is read from Linux and reset. The first checkpoint holds the whole
model, which is the worst case.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

POLL_SECONDS = 0.005
HOOK = """
import os, sys, time

def hold(name):
    while os.path.exists(path := os.path.join(os.path.dirname(__file__), name)):
        open(path + ".reached", "w").close()
        time.sleep(0.005)

def held(update):
    def hold_and_update(booster, rows, index, *arguments, **options):
        round_ = index if rows.num_row() > 1000 else "a trial"
        hold(f"before-{round_}")
        update(booster, rows, index, *arguments, **options)
        hold(f"after-{round_}")
    return hold_and_update

class Hook:
    def find_spec(self, name, *_):
        if name == "xgboost.training":
            from xgboost.core import Booster
            Booster.update = held(Booster.update)

sys.meta_path.insert(0, Hook())
"""
"""A `sitecustomize` that holds a rank before or after a round, for as long as a file of that name exists."""

Sizes = dict[str, int]
"""Bytes, for the rank and for the tracker."""


class Run:
    """One `xgbjob run`, whose rank is held at each of the `stops`."""

    def __init__(self, folder: Path, name: str, spec: dict[str, Any], stops: list[str]) -> None:
        self._folder = folder
        self.status: dict[str, Any] = {}
        for stop in stops:
            (folder / stop).touch()
        job = {"apiVersion": "xgbjob.dev/v1alpha1", "kind": "XGBoostJob", "metadata": {"name": name}}
        (folder / "job.yaml").write_text(json.dumps(job | {"spec": spec}))
        self._process = subprocess.Popen(
            [sys.executable, "-m", "xgbjob", "run", "job.yaml", "--json"],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._pids: dict[str, int] = {}
        self._reader = threading.Thread(target=self._read_statuses)
        self._reader.start()
        self.wait(lambda: len(self._pids) == 2)

    def wait(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if not self._reader.is_alive():
                sys.exit(f"The job has ended: {self.status}")
            time.sleep(POLL_SECONDS)

    def sizes_at(self, stop: str, field: str) -> Sizes:
        """Reads `VmRSS` or `VmHWM` at a stop, and then resets the peaks and lets the rank go on."""
        self.wait((self._folder / f"{stop}.reached").exists)
        sizes = self._sizes(field)
        for pid in self._pids.values():
            Path(f"/proc/{pid}/clear_refs").write_text("5")
        (self._folder / stop).unlink()
        return sizes

    def peaks_at_end(self) -> Sizes:
        peaks: Sizes = {}
        while self._process.poll() is None:
            peaks |= self._sizes("VmHWM")
            time.sleep(POLL_SECONDS)
        self._reader.join()
        if self._process.returncode:
            sys.exit(f"The job has failed: {self.status}")
        return peaks

    def _sizes(self, field: str) -> Sizes:
        sizes = {}
        for role, pid in self._pids.items():
            with contextlib.suppress(OSError):
                if found := re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
                    sizes[role] = 1024 * int(found[1])
        return sizes

    def _read_statuses(self) -> None:
        assert self._process.stdout
        for status in map(json.loads, self._process.stdout):
            entries = {"rank": next(iter(status["workers"]), {}), "tracker": status.get("tracker", {})}
            pids = {role: entry["pid"] for role, entry in entries.items() if "pid" in entry}
            self.status, self._pids = status, self._pids | pids


def measure(folder: Path, rounds: int, params: dict[str, Any]) -> None:
    """Runs the three jobs and prints the table."""
    data = {"train": "rows.csv", "test": "rows.csv", "label": "y"}
    common = {
        "resources": {"cpu": 1},
        "data": data,
        "checkpoint": {"everyRounds": rounds, "everySeconds": 10**6},
    }
    stops = ["before-0", f"after-{rounds - 1}", f"before-{rounds}"]
    run = Run(folder, "grow", common | {"train": {"rounds": rounds + 1, "params": params}}, stops)
    idle = run.sizes_at(stops[0], "VmRSS")
    trained = idle | {"rank": run.sizes_at(stops[1], "VmRSS")["rank"]}
    run.wait(lambda: run.status.get("checkpoint", {}).get("round") == rounds)
    stages = {"checkpointing": (trained, run.sizes_at(stops[2], "VmHWM"))}
    began = time.monotonic()
    stages["finishing"] = trained, run.peaks_at_end()
    seconds, size = time.monotonic() - began, Path(run.status["model"]["uri"]).stat().st_size

    stop = f"before-{rounds + 1}"
    run = Run(folder, "grow", common | {"train": {"rounds": rounds + 2, "params": params}}, [stop])
    stages["resuming"] = idle, run.sizes_at(stop, "VmHWM")
    run.peaks_at_end()

    evaluate = {"data": {"test": "rows.csv", "label": "y"}, "evaluate": {"model": run.status["output"]}}
    stages["evaluating"] = idle, Run(folder, "score", {"resources": {"cpu": 1}} | evaluate, []).peaks_at_end()

    print(f"model.ubj has {size / 1e6:.1f} MB, and finishing took {seconds:.1f} s")
    print(f"an idle rank has {idle['rank'] / 1e6:.0f} MB, and an idle tracker {idle['tracker'] / 1e6:.0f} MB")
    print(f"{'adds':16}{'rank':>20}{'tracker':>20}")
    for stage, (before, peak) in ({"boosting": (idle, trained)} | stages).items():
        added = [max(0, peak[role] - before[role]) for role in ("rank", "tracker")]
        print(f"{stage:16}" + "".join(f"{f'{each / 1e6:.0f} MB ({each / size:.1f}x)':>20}" for each in added))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1500)
    parser.add_argument("--params", type=json.loads, default={}, help="further parameters, as JSON")
    options = parser.parse_args()
    params = {
        "objective": "reg:squarederror",
        "max_depth": 12,
        "eta": 0.01,
        "subsample": 0.8,
    } | options.params
    print(f"XGBoost {xgboost.__version__}, {options.rounds} rounds, {params}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = np.random.default_rng(0).random((12_000, 9))
        np.savetxt(folder / "rows.csv", rows, "%.5f", ",", header="y,a,b,c,d,e,f,g,h", comments="")
        (folder / "sitecustomize.py").write_text(HOOK)
        measure(folder, options.rounds, params)


if __name__ == "__main__":
    main()
