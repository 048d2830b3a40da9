"""Kills, freezes and resizes jobs at random events, and expects the model of a run that had none of it.

XGBJOB_CHAOS_RUNS sets the number of runs, and XGBJOB_CHAOS_SEED the first seed. A seed fixes the job, its
faults and the event at which each is dealt. The job waits at that event, so a seed replays on any machine.
`pytest -s` prints each run's faults.
"""

import contextlib
import csv
import functools
import os
import random
import re
import signal
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from tests.runtime import shops
from tests.runtime.breakpoints import Breakpoints
from tests.runtime.jobs import LocalJob, eventually, is_alive, round_of, run
from xgbjob_worker.boosting.params.objectives import why_single_rank
from xgbjob_worker.boosting.training.choice import SAMPLES_CLASSES_SINCE
from xgbjob_worker.boosting.version import XGBOOST_VERSION

FIRST_SEED = int(os.environ.get("XGBJOB_CHAOS_SEED", "0"))
RUNS = int(os.environ.get("XGBJOB_CHAOS_RUNS", "0"))
ROWS, ROUNDS = 6000, 100
STALL_SECONDS = 2

FEATURES = ["a", "b", "c", "town", "shop"]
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
"""Sampling the rows of queries makes `ranking` a job that replays its trees."""
RESIZED_JOBS = {name: job for name, job in JOBS.items() if not why_single_rank(job[1]["objective"])}
RESIZED_JOBS["all rows ranked"] = RESIZED_JOBS.pop("ranking")[0], {"objective": "rank:ndcg", "subsample": 1}
if XGBOOST_VERSION < SAMPLES_CLASSES_SINCE:
    RESIZED_JOBS["classes"] = JOBS["classes"][0], JOBS["classes"][1] | {"subsample": 1}
MOST_WORKERS = 4
QUERY_ROWS = 20
BRIEF_SECONDS, LONG_SECONDS = STALL_SECONDS / 4, STALL_SECONDS * 2
"""How long a freeze lasts: well short of the stall timeout, or well beyond it."""


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Few rows, which an unused column of long notes makes large enough to be read piece by piece."""
    notes = "n" * (shops.LARGE_BYTES // ROWS)
    dice, path = random.Random(0), tmp_path_factory.mktemp("chaos") / "rows.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*FEATURES, "weight", "query", "amount", "kind", "grade", "notes"])
        for row in range(ROWS):
            a, b, c, town = dice.gauss(0, 1), dice.gauss(0, 1), dice.random(), dice.randrange(12)
            amount = a * b + c + (town % 3 - 1) + dice.gauss(0, 1)
            grade = min(3, max(0, round(amount)))
            features = [a, "" if row % 11 == 0 else b, c, f"town {town}", f"shop {row // 500}"]
            weight, query = dice.uniform(0.5, 2), row // QUERY_ROWS
            writer.writerow([*features, weight, query, amount, "xyzz"[grade], grade, notes])
    return path


def spec_of(table, job, workers):
    data, params = (JOBS | RESIZED_JOBS)[job]
    split = {"validation": 0.2} | ({"by": "query"} if "group" in data else {})
    train = {"rounds": ROUNDS, "params": {"max_depth": 4, "eta": 0.1} | SAMPLING | params}
    return {
        "workers": workers,
        "resources": {"cpu": 1},
        "data": {"train": table, "features": FEATURES, "split": split} | data,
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
        if workers > 1:
            shops.assert_read_by_pieces(done, QUERY_ROWS if job == "ranking" else 1)
        return done

    return unbroken


@dataclass(frozen=True)
class Fault:
    point: dict
    """The event at which it is dealt, as the arguments of `Breakpoints.arm`."""
    victims: list
    """`tracker`, or a rank."""
    freeze_seconds: float | None = None
    """None for a kill, or for notice."""
    notice: bool = False
    scale_to: int | None = None
    """The number of workers that the job is given just before."""

    def __str__(self):
        how = f"frozen for {self.freeze_seconds} s" if self.freeze_seconds else "killed"
        scaled = f"scaled to {self.scale_to}, " if self.scale_to else ""
        return f"{scaled}{self.victims} {'given notice' if self.notice else how} at {self.point}"


def random_fault(dice, point, workers):
    everyone, writing = ["tracker", *range(workers)], point["event"] in ("checkpoint", "save")
    one = "tracker" if writing and dice.random() < 0.7 else dice.choice(everyone)
    victims = dice.sample(everyone, dice.randint(2, len(everyone))) if dice.random() < 0.25 else [one]
    freeze_seconds = dice.choices([BRIEF_SECONDS, LONG_SECONDS, None], [1, 2, 7])[0]
    return Fault(point, victims, freeze_seconds, notice=not freeze_seconds and dice.random() < 0.25)


def plan(seed, workers, ranks, rounds):
    """Two or three faults, in the order of their events. `ranks` of the `workers` train."""
    dice = random.Random(seed)

    def fault(point):
        return random_fault(dice, point, workers)

    def boosting(third):
        """A round and a later checkpoint, within one third of the rounds."""
        first, second = sorted(dice.sample(range(third * rounds // 3 + 1, (third + 1) * rounds // 3), 2))
        at_round = {"event": "round", "round": first, "rank": dice.randrange(ranks)}
        return [at_round, {"event": "checkpoint", "round": second}]

    rendezvous = [{"event": "rendezvous"}] * (ranks > 1)
    loading = {"event": "loading", "read": dice.choice([1, 8])}  # The file's header, or rank 0's own pieces.
    early = [loading, {"event": "start"}, *rendezvous, *boosting(0)]
    first = fault(early[(seed + seed // len(JOBS)) % len(early)])  # So that a few seeds reach them all.
    recovery = []
    if not (first.freeze_seconds or first.notice):
        replaces_a_rank = set(first.victims) & set(range(ranks))
        recovery = [*[{"event": "loading", "read": 1}] * bool(replaces_a_rank), *rendezvous]
    saves = [{"event": "save", "file": name} for name in ("report.json", "model.ubj", "_SUCCESS")]
    later = [*recovery, *boosting(2), {"event": "scoring"}, *saves]
    chosen = sorted(dice.sample(later, dice.randint(1, 2)), key=later.index)
    return [first, *map(fault, chosen)]


def plan_with_resizes(seed, workers, rounds):
    """Two or three changes of size, and a fault or none at each. The last may come too late to matter."""
    dice, faults = random.Random(seed), []
    for round_ in [
        dice.randrange(1, 8),
        *sorted(dice.sample(range(rounds // 2, rounds - 1), dice.randint(1, 2))),
    ]:
        size = dice.choice([size for size in range(1, MOST_WORKERS + 1) if size != workers])
        fault = random_fault(dice, {"event": "round", "round": round_, "rank": 0}, min(workers, size))
        faults.append(replace(fault, scale_to=size, victims=fault.victims if dice.random() < 0.6 else []))
        workers = size
    return faults


class Saboteur:
    """Deals faults to a job that waits at a breakpoint."""

    def __init__(self, job):
        self._job = job
        self._killed = set()
        self._thaws = []

    def strike(self, fault):
        if fault.point["event"] != "save":  # By then nobody waits for a lost worker's replacement.
            eventually(lambda: all(map(self._pid, fault.victims)))
        for pid in filter(None, map(self._pid, fault.victims)):
            if fault.freeze_seconds:
                self._send(pid, signal.SIGSTOP)
                self._thaws.append(threading.Timer(fault.freeze_seconds, self._send, [pid, signal.SIGCONT]))
                self._thaws[-1].start()
            else:
                self._send(pid, signal.SIGTERM if fault.notice else signal.SIGKILL)
                self._killed.add(pid)

    def close(self):
        for thaw in self._thaws:
            thaw.cancel()

    def _pid(self, victim):
        """The victim's process, or None until the status names one that is alive."""
        status = self._job.status or {"workers": []}
        pids = {"tracker": status.get("tracker", {}).get("pid")}
        pids |= {worker["rank"]: worker.get("pid") for worker in status["workers"]}
        pid = pids.get(victim)
        return pid if pid and pid not in self._killed and is_alive(pid) else None

    def _send(self, pid, number):
        with contextlib.suppress(OSError):  # The folder shows that the pid is still one of this job's.
            if Path(f"/proc/{pid}/cwd").resolve(strict=True) == self._job.folder.resolve():
                os.kill(pid, number)


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*")}


@contextlib.contextmanager
def sabotaged(spec, folder, faults, ranks):
    """Runs a job to its success, and deals each fault at its event. `ranks` meet at a rendezvous."""
    points = [*(fault.point for fault in faults), {"event": None}]
    breakpoints = Breakpoints(folder / ".breakpoints")
    breakpoints.arm(**points[0])
    with LocalJob(spec, folder, env=breakpoints.env) as job, contextlib.closing(Saboteur(job)) as saboteur:
        for fault, following in zip(faults, points[1:], strict=True):
            needed = ranks if fault.point["event"] == "rendezvous" else 1
            eventually(lambda needed=needed: breakpoints.waiting >= needed or job.process.poll() is not None)
            assert breakpoints.waiting >= needed, f"the job ended before {fault}: {job.status}"
            if fault.scale_to:
                breakpoints.scale(fault.scale_to)
            saboteur.strike(fault)
            breakpoints.arm(**following)
        yield job.succeeded()
        eventually(lambda: not any(map(is_alive, job.pids)))


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + (RUNS or 5)))
def test_no_fault_changes_the_model(seed, table, unbroken, tmp_path):
    name, workers = list(JOBS)[seed % len(JOBS)], 2 + seed % 2
    expected = unbroken(name, workers)
    ranks = sum(bool(worker.get("rows")) for worker in expected.status["workers"])
    faults = plan(seed, workers, ranks, round_of(expected.status))
    print(f"\nseed {seed}, {name}, {workers} workers: {'; '.join(map(str, faults))}")
    with sabotaged(spec_of(table, name, workers), tmp_path, faults, ranks) as job:
        assert job.sha256 == expected.sha256
        assert job.model_path.read_bytes() == expected.model_path.read_bytes()
        assert job.report["history"] == expected.report["history"]
        assert job.status["metrics"] == expected.status["metrics"]
        assert files_in(job.output) == files_in(expected.output)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + (RUNS or 2)))
def test_no_resize_changes_the_trees(seed, table, unbroken, tmp_path):
    name, workers = (
        list(RESIZED_JOBS)[seed % len(RESIZED_JOBS)],
        random.Random(-seed).randint(1, MOST_WORKERS),
    )
    expected = unbroken(name, 1)
    faults = plan_with_resizes(seed, workers, round_of(expected.status))
    print(f"\nseed {seed}, {name}, {workers} workers: {'; '.join(map(str, faults))}")
    with sabotaged(spec_of(table, name, workers), tmp_path, faults, workers) as job:
        sizes = re.findall(r"Generation \d+ starts with (\d+) ranks", job.log)
        print("generations of", *sizes)
        assert len(set(sizes)) > 1
        assert job.status["model"]["treesSha256"] == expected.status["model"]["treesSha256"]
        assert job.status["model"].get("bestIteration") == expected.status["model"].get("bestIteration")
        for key, values in expected.report["history"].items():
            assert job.report["history"][key] == pytest.approx(values, rel=1e-7)
