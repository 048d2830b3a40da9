"""The share of a job's CPU time that the report's findings take, by the ranks' own logs."""

import argparse
import json
import re
import resource
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import xgboost

from benchmarks.contest import Training
from benchmarks.flights import write_parquet

HELD_OUT = {"split": {"validation": 0.1, "test": 0.1}}
CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "the job of benchmarks.speed": ({}, {}),
    "with 10% validation and 10% test rows": (HELD_OUT, {}),
    "and segments by 30 carriers": (HELD_OUT, {"report": {"segments": ["UniqueCarrier"]}}),
}


def measure(training: Training, data: dict[str, Any], spec: dict[str, Any]) -> tuple[float, float]:
    """The CPU seconds of the findings on all ranks, and of the whole job."""
    with tempfile.TemporaryDirectory() as folder:
        command, manifest = training.command("xgbjob", Path(folder), **spec), Path(folder, "job.yaml")
        job = json.loads(manifest.read_text())
        job["spec"]["data"] |= data
        manifest.write_text(json.dumps(job))
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        log = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True)
        whole = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    seconds = re.findall(r"findings took ([\d.]+) s", log.stdout)
    assert len(seconds) == training.workers, log.stdout
    return sum(map(float, seconds)), whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    options = parser.parse_args()
    print(f"XGBoost {xgboost.__version__}, {options.rows:,} rows, 50 rounds, 2 workers")
    with tempfile.TemporaryDirectory() as folder:
        write_parquet(rows := Path(folder, "rows.parquet"), options.rows)
        for name, (data, spec) in CASES.items():
            findings, whole = measure(Training(rows, 50), data, spec)
            print(
                f"{name}: {findings:.2f} s of {whole:.1f} s, which adds {findings / (whole - findings):.1%}"
            )


if __name__ == "__main__":
    main()
