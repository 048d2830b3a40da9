"""Replays one seeded trace of preemptions against xgbjob, a whole-job restart and Ray Train.

It needs root and cgroup v1. Each run's result is kept in FOLDER as soon as it ends. Given the same folder
again, it keeps that job and trace, makes only the runs that are missing, and draws the picture anew.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from benchmarks import flights
from benchmarks.preemption import picture, quota, results, trace
from benchmarks.preemption.plan import CONTENDERS, WORKERS, Plan, Run
from xgbjob_api.spec.policy import Checkpoint

ROOT = Path(__file__).parents[2]
ORDER = [
    ("xgbjob", True),
    ("xgbjob", False),
    ("ray", True),
    ("restart", True),
    ("ray", False),
    ("restart", False),
]
"""Our waste is a small difference between two runs, so they run side by side. The longest come next."""
ROW_GROUPS = 24
"""Any number of workers divides them evenly."""
CALIBRATION_ROUNDS = 100
ISOLATED = [
    *("unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'ip link set lo up && mount -t tmpfs tmpfs /dev/shm && exec "$@"', "sh"),
]
"""Runs a command with no route out, and leaves no process or shared memory behind."""
ENVIRONMENT = {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def execute(run: Run, limit: float) -> None:
    """Makes one run, for at most `limit` seconds. If it fails it leaves only its log."""
    shutil.rmtree(run.folder, ignore_errors=True)
    run.folder.mkdir()
    (scratch := run.folder / "tmp").mkdir()
    command = [*ISOLATED, sys.executable, "-um", f"{__package__}.run", str(run.folder)]
    began = time.monotonic()
    try:
        with quota.cgroups(run.plan.cpu) as variables, run.log.open("w") as log:
            environment = os.environ | ENVIRONMENT | variables | {"TMPDIR": str(scratch)}
            subprocess.run(command, env=environment, stdout=log, stderr=log, timeout=limit, check=True)
        outcome = "finished"
    except (OSError, subprocess.SubprocessError) as error:
        outcome = f"FAILED ({type(error).__name__}, see {run.log})"
    print(f"{run.folder.name} {outcome} after {time.monotonic() - began:.0f} s", flush=True)


def calibrate(home: Path, plan: Plan, seconds: float) -> int:
    """Returns the rounds that xgbjob trains in `seconds`, at the pace of the second half of a short job."""
    (folder := home / "calibration").mkdir(exist_ok=True)
    replace(plan, rounds=CALIBRATION_ROUNDS).save(folder)
    run = Run(folder, "xgbjob", preempted=False)
    shutil.copy(home / run.data.name, run.data)
    execute(run, limit=600)
    result = results.Result.load(run) or sys.exit("The calibration has failed.")
    (then, first), *_, (now, last) = [each for each in result.progress if each[1] >= CALIBRATION_ROUNDS / 2]
    return int(round(seconds * (last - first) / (now - then), -1))


def prepare(home: Path, options: argparse.Namespace) -> None:
    """Writes the rows and the plan."""
    home.mkdir(parents=True, exist_ok=True)
    rows, path = pa.concat_tables(flights.chunks(options.rows)), Run(home, "xgbjob", preempted=False).data
    pyarrow.parquet.write_table(rows, path, row_group_size=-(-options.rows // ROW_GROUPS))
    losses = trace.draw(options.seed, options.seconds, options.losses, WORKERS)
    plan = Plan(options.rows, options.rounds, Checkpoint().every_seconds, options.cpu, losses)
    replace(plan, rounds=plan.rounds or calibrate(home, plan, options.seconds)).save(home)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("xgbjob-runs/preemption"))
    parser.add_argument("--picture", type=Path, help="default: FOLDER/preemption.svg")
    parser.add_argument("--only", nargs="*", choices=CONTENDERS, default=CONTENDERS, help="none: only draw")
    parser.add_argument("--lanes", type=int, default=3, help="runs side by side")
    parser.add_argument("--limit", type=float, default=1800, help="the seconds after which a run is ended")
    job = parser.add_argument_group("for a new folder")
    job.add_argument("--seconds", type=float, default=600, help="the length of the unbroken job")
    job.add_argument("--rounds", type=int, default=0, help="default: as many as take that long")
    job.add_argument("--rows", type=int, default=1_000_000)
    job.add_argument("--cpu", type=float, default=0.125, help="the part of a core that a node has")
    job.add_argument("--losses", type=int, default=10)
    job.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    home = options.folder.resolve()
    runs = [Run(home, name, preempted) for name, preempted in ORDER if name in options.only]
    missing = [run for run in runs if not run.result.exists()]
    if missing and not quota.is_available():
        sys.exit("The runs need root, and cgroup v1 with the cpu controller.")
    if not (home / "plan.json").exists():
        prepare(home, options)
    with ThreadPoolExecutor(options.lanes) as lanes:
        list(lanes.map(partial(execute, limit=options.limit), missing))
    if found := results.outcomes(home):
        print(f"\n{results.table(Plan.load(home), found)}")
        (options.picture or home / "preemption.svg").write_text(picture.draw(Plan.load(home), found))
    if failed := [run.folder.name for run in runs if not run.result.exists()]:
        sys.exit(f"No result for {', '.join(failed)}. The same command makes those runs again.")


if __name__ == "__main__":
    main()
