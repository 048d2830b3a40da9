"""Drives the real `xgbjob run --json`. Statuses are the JSON dicts that it prints.

done = run(manifest({"data": ..., "train": ...}), tmp_path).succeeded()
done.status["metrics"], done.output, done.model_path, done.report

with LocalJob(manifest(spec), tmp_path, brake_at=50) as job:
    job.wait_for_round(5)
    os.kill(job.pid(rank=1), signal.SIGKILL)
    assert job.succeeded().status["restarts"] == 1
"""

import contextlib
import functools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import yaml

from tests.brake import Brake

TIMEOUT = 180
DEADLOCK = "is stuck in a collective call"
KEPT_ROWS = "keeps its rows"


def manifest(spec, name="test"):
    return {
        "apiVersion": "xgbjob.dev/v1alpha1",
        "kind": "XGBoostJob",
        "metadata": {"name": name},
        "spec": spec,
    }


def round_of(status):
    return status.get("progress", {}).get("round", 0)


def run(document, folder, *arguments, **options):
    """Runs a job to its end, whatever that is."""
    with LocalJob(document, folder, *arguments, **options) as job:
        return job.finish()


def is_alive(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def eventually(condition):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def loads(log):
    """How often one attempt's log says that it has read its rows. A restart in the pod keeps them."""
    return len(re.findall(r"holds \d+ rows", log)) - log.count(KEPT_ROWS)


class Deadlocked(AssertionError):
    """XGBoost has deadlocked in a survivor, so this run cannot show that survivors keep their processes."""


def again_if_deadlocked(test):
    """Gives a test that calls `assert_no_deadlock` three tries, each in a `tmp_path` of its own."""

    @functools.wraps(test)
    def tries(tmp_path, **fixtures):
        for folder in ("first", "second"):
            with contextlib.suppress(Deadlocked):
                return test(tmp_path=tmp_path / folder, **fixtures)
        return test(tmp_path=tmp_path / "third", **fixtures)

    return tries


class LocalJob:
    """One `xgbjob run` in `folder`, so checkpoints and output are by default under `folder/xgbjob-runs`.

    `document` is a whole manifest, or just its spec. `arguments` go to `xgbjob run`, such as `"--output",
    path` or `"--ranks-per-worker", 2`. A second job in the same folder resumes the first. From the round
    `brake_at` the job crawls, until `release()` or until the test waits for its end.
    """

    def __init__(self, document, folder, *arguments, env=None, brake_at=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        document = document if "spec" in document else manifest(document)
        path = self.folder / "job.yaml"
        path.write_text(yaml.safe_dump(json.loads(json.dumps(document, default=str)), sort_keys=False))
        env = env or {}
        self._brake = brake_at and Brake(self.folder / ".brake", brake_at, then=env.get("PYTHONPATH"))
        env = env | ({"PYTHONPATH": str(self._brake.folder)} if self._brake else {})
        self.statuses = []
        self._next = 0
        self._ended = False
        self._changed = threading.Condition()
        descriptor, self._log = tempfile.mkstemp(prefix=".run-", suffix=".log", dir=self.folder)
        self.process = subprocess.Popen(
            [sys.executable, "-m", "xgbjob", "run", path, "--json", "--verbose", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"AWS_EC2_METADATA_DISABLED": "true"} | env,
            stdout=subprocess.PIPE,
            stderr=descriptor,
        )
        os.close(descriptor)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.process.kill()
        self.process.wait()
        if failure:
            print(self.log[-20_000:], file=sys.stderr)

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                with self._changed:
                    self.statuses.append(json.loads(line))
                    self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def __iter__(self):
        """The statuses that have not been looked at yet, until the command ends."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            with self._changed:
                came = self._changed.wait_for(
                    lambda: self._ended or self._next < len(self.statuses), deadline - time.monotonic()
                )
            assert came, f"still running after {TIMEOUT} s: {self.status}"
            if self._next == len(self.statuses):
                return
            self._next += 1
            yield self.statuses[self._next - 1]

    def wait_for(self, condition):
        """Returns the next status that meets `condition`."""
        for status in self:
            if condition(status):
                return status
        raise AssertionError(f"the job ended first: {self.status}\n{self.log[-5000:]}")

    def wait_for_round(self, rounds):
        return self.wait_for(lambda status: status["phase"] == "Running" and round_of(status) >= rounds)

    @property
    def status(self):
        """The latest status."""
        return self.statuses[-1] if self.statuses else None

    @property
    def log(self):
        """Standard error, with the tracker's and the workers' logs."""
        return Path(self._log).read_text(errors="replace")

    def pid(self, rank):
        return next(worker["pid"] for worker in self.status["workers"] if worker["rank"] == rank)

    @property
    def tracker_pid(self):
        return self.status["tracker"]["pid"]

    @property
    def pids(self):
        """Every tracker and rank that any status has named."""
        entries = (e for status in self.statuses for e in [status.get("tracker", {}), *status["workers"]])
        return {entry["pid"] for entry in entries if "pid" in entry}

    def assert_no_deadlock(self):
        if DEADLOCK in self.log:
            raise Deadlocked(self.log[-5000:])

    def interrupt(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self.finish()

    def release(self):
        if self._brake:
            self._brake.release()

    def finish(self):
        self.release()
        for _ in self:
            pass
        self.exit_code = self.process.wait(TIMEOUT)
        return self

    def succeeded(self):
        self.finish()
        assert self.exit_code == 0, f"exit code {self.exit_code}: {self.status}\n{self.log[-5000:]}"
        assert self.status["phase"] == "Succeeded"
        return self

    def failed(self, reason=None):
        """Waits for the job to fail, and returns its message."""
        self.finish()
        assert self.exit_code == 1, f"exit code {self.exit_code}: {self.status}\n{self.log[-5000:]}"
        assert (self.status["phase"], self.status["reason"]) == ("Failed", reason or self.status["reason"])
        return self.status["message"]

    @property
    def output(self):
        return Path(self.status["output"])

    @property
    def model_path(self):
        return self.output / "model" / "model.ubj"

    @property
    def sha256(self):
        return self.status["model"]["sha256"]

    @property
    def report(self):
        return json.loads((self.output / "report.json").read_text())
