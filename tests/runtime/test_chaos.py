"""Kills and freezes workers and trackers at random moments, and expects the unbroken run's model.

XGBJOB_CHAOS_RUNS sets the number of runs, and XGBJOB_CHAOS_SEED the first seed. A seed fixes the job and its
faults; just where in the code a fault lands is up to the scheduler. `pytest -s` prints each run's faults.
"""

import contextlib
import csv
import functools
import os
import random
import signal
import threading
import time
from pathlib import Path

import pytest

from tests.runtime.jobs import TIMEOUT, LocalJob, eventually, is_alive, round_of, run

FIRST_SEED = int(os.environ.get("XGBJOB_CHAOS_SEED", "0"))
RUNS = int(os.environ.get("XGBJOB_CHAOS_RUNS", "5"))
ROUNDS = 100
STALL_SECONDS = 2

SAMPLING = {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.8}
JOBS = {
    "binary": (
        {"label": "amount", "positive": {"above": 0}, "weight": "weight"},
        {"objective": "binary:logistic"},
    ),
    "classes": ({"label": "kind", "weight": "weight"}, {"objective": "multi:softprob", "max_depth": 3}),
    "ranking": ({"label": "grade", "group": "query"}, {"objective": "rank:ndcg"}),
    "stopping": ({"label": "amount"}, {"objective": "reg:squarederror", "eta": 0.2, "max_depth": 6}),
    "median": ({"label": "amount"}, {"objective": "reg:absoluteerror"}),
}
EARLY = ("start", "loading", "rendezvous", "boosting", "checkpoint")
LATE = ("recovery", "rendezvous", "boosting", "checkpoint", "scoring", "final save", "final save")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    dice, path = random.Random(0), tmp_path_factory.mktemp("chaos") / "rows.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["a", "b", "c", "town", "shop", "weight", "query", "amount", "kind", "grade"])
        for row in range(6000):
            a, b, c, town = dice.gauss(0, 1), dice.gauss(0, 1), dice.random(), dice.randrange(12)
            amount = a * b + c + (town % 3 - 1) + dice.gauss(0, 1)
            grade = min(3, max(0, round(amount)))
            features = [a, "" if row % 11 == 0 else b, c, f"town {town}", f"shop {row // 500}"]
            writer.writerow([*features, dice.uniform(0.5, 2), row // 20, amount, "xyzz"[grade], grade])
    return path


def spec_of(table, job, workers):
    data, params = JOBS[job]
    split = {"validation": 0.2} | ({"by": "query"} if "group" in data else {})
    train = {"rounds": ROUNDS, "params": {"max_depth": 4, "eta": 0.1} | SAMPLING | params}
    return {
        "workers": workers,
        "resources": {"cpu": 1},
        "data": {"train": table, "features": ["a", "b", "c", "town", "shop"], "split": split} | data,
        "train": train | ({"earlyStopping": {"rounds": 25}} if job == "stopping" else {}),
        "checkpoint": {"everyRounds": 1},
        "output": "out",
        "runPolicy": {"stallTimeoutSeconds": STALL_SECONDS, "backoffLimit": 50},
    }


@pytest.fixture(scope="module")
def unbroken(table, tmp_path_factory):
    @functools.cache
    def unbroken(job, workers):
        spec = spec_of(table, job, workers) | {"runPolicy": {}}
        done = run(spec, tmp_path_factory.mktemp("unbroken")).succeeded()
        assert done.status["restarts"] == 0
        assert (round_of(done.status) < ROUNDS) == (job == "stopping")
        return done

    return unbroken


class Saboteur:
    def __init__(self, job, dice, rounds):
        self.job, self.dice, self.rounds = job, dice, rounds
        self.faults = []
        self.thaws = []

    def await_moment(self, moment):
        """Polls what can be seen from outside, faster than statuses come. False if the job ends first."""
        job, generations = self.job, self.job.log.count(" starts with ")
        round_ = self.dice.randrange(1, self.rounds // 2) + (self.rounds // 2 if self.faults else 0)
        torn = self.unfinished_files()
        has_come = {
            "start": lambda: True,
            "loading": lambda: job.status.get("reason") != "Starting",
            "rendezvous": lambda: job.log.count(" starts with ") > generations,
            "recovery": lambda: job.status["phase"] == "Recovering",
            "boosting": lambda: round_of(job.status) >= round_,
            "checkpoint": lambda: round_of(job.status) >= round_ - 10 and self.unfinished_files() - torn,
            "scoring": lambda: any(job.folder.glob(f"xgbjob-runs/*/*/checkpoints/round-{self.rounds:08}*")),
            "final save": lambda: (job.folder / "out/report.json").exists(),
        }[moment]
        deadline = time.monotonic() + TIMEOUT
        while job.process.poll() is None:
            assert time.monotonic() < deadline, f"the job hangs after {self.faults}: {job.status}"
            # A moment that has slipped by, or does not come, gives way to the chosen round.
            if has_come() or (moment not in ("scoring", "final save") and round_of(job.status) >= round_):
                return True
            time.sleep(0.002)
        return False

    def unfinished_files(self):
        return set(self.job.folder.glob("xgbjob-runs/*/*/checkpoints/.*"))

    def strike(self, moment, victims, freeze):
        delay = self.dice.uniform(0, 0.1 if moment in ("start", "loading", "recovery") else 0.005)
        seconds = self.dice.uniform(0.1, 2 * STALL_SECONDS)
        if not self.await_moment(moment):
            return
        time.sleep(delay)
        status = self.job.status
        pids = {"tracker": status.get("tracker", {}).get("pid")}
        pids |= {worker["rank"]: worker.get("pid") for worker in status["workers"]}
        for victim in victims:
            if self.send(pids.get(victim), signal.SIGSTOP if freeze else signal.SIGKILL):
                how = f"frozen for {seconds:.1f} s" if freeze else "killed"
                self.faults.append(f"{victim} {how} at {moment} (round {round_of(status)})")
                if freeze:  # It comes back in time, or too late, when it has been replaced.
                    self.thaws.append(threading.Timer(seconds, self.send, [pids[victim], signal.SIGCONT]))
                    self.thaws[-1].start()

    def send(self, pid, number):
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/cwd").resolve(strict=True) == self.job.folder.resolve():
                os.kill(pid, number)
                return True
        return False


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*")}


def plan(dice, workers):
    everyone = ["tracker", *range(workers)]
    faults = []
    for moment in [dice.choice(EARLY), *sorted(dice.sample(LATE, dice.randint(1, 2)), key=LATE.index)]:
        several = dice.random() < 0.25
        one = (
            "tracker"
            if moment in ("checkpoint", "final save") and dice.random() < 0.7
            else dice.choice(everyone)
        )
        victims = dice.sample(everyone, dice.randint(2, len(everyone))) if several else [one]
        faults.append((moment, victims, dice.random() < 0.3))
    return faults


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + RUNS))
def test_no_fault_changes_the_model(seed, table, unbroken, tmp_path):
    dice, name, workers = random.Random(seed), list(JOBS)[seed % len(JOBS)], 2 + seed % 2
    expected = unbroken(name, workers)
    with LocalJob(spec_of(table, name, workers), tmp_path, brake_at=round_of(expected.status) // 2) as job:
        job.wait_for(lambda status: sum("pid" in worker for worker in status["workers"]) == workers)
        saboteur = Saboteur(job, dice, round_of(expected.status))
        try:
            for fault in plan(dice, workers):
                saboteur.strike(*fault)
                job.release()
            job.succeeded()
        finally:
            print(f"\nseed {seed}, {name}, {workers} workers: {'; '.join(saboteur.faults)}")
            for thaw in saboteur.thaws:
                thaw.cancel()

        assert saboteur.faults
        assert job.sha256 == expected.sha256
        assert job.model_path.read_bytes() == expected.model_path.read_bytes()
        assert job.report["history"] == expected.report["history"]
        assert job.status["metrics"] == expected.status["metrics"]
        assert files_in(job.output) == files_in(expected.output)
        eventually(lambda: not any(map(is_alive, job.pids)))
