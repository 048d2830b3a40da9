"""Remote functions and runs with `local=True`: the same tracker, ranks and pickles as on a cluster."""

import concurrent.futures
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from xgboost import collective

from xgbjob import Executor, JobFailed, Run, XgbjobError, get_future, list_futures, load_run, remote


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


def square(x, after=None):
    while after and not after.exists():
        time.sleep(0.02)
    with load_run() as run:
        run.log_parameter("last input", x)
        run.log_metric("x", x * x)
    print("squaring", x)
    return x * x


def test_calls_are_recorded_and_found_again(tmp_path):
    with Executor(max_parallel_jobs=1, local=True) as pool:
        with Run("delays", "first", local=True) as run:
            first, second = pool.submit(square, 2, tmp_path / "go"), pool.submit(square, np.int64(4))
            dropped = pool.submit(square, 100)
            run.log_metric("x", 10)
        waited, cancelled = not second.running(), dropped.cancel()
        (tmp_path / "go").touch()
        assert (waited, cancelled) == (True, True)
        attached = get_future(first.job_name)
    assert [first.result(0), second.result(0), attached.result()] == [4, 16, 4]
    assert "[worker-0] squaring 2" in first.logs()
    x = Run("delays", "first", local=True).summary()["x"]
    assert (x.count, x.min, x.max, x.avg, x.last, x.stddev) == (3, 4, 16, 10, 16, pytest.approx(6))
    assert run.parameters() == {"last input": 4}
    listed = [future.job_name for future in list_futures("squ", local=True)]
    assert listed == [second.job_name, first.job_name]
    assert python("-c", f"import xgbjob; print(xgbjob.get_future({second.job_name!r}).result())") == "16\n"


class Overdrawn(Exception):
    def __init__(self, account, amount):
        super().__init__(f"{account} lacks {amount}")
        self.lock = threading.Lock()


def test_the_exception_of_any_rank_is_raised_and_not_its_peers_errors():
    @remote(local=True, workers=2)
    def withdraw(amount):
        if collective.get_rank() == 1:
            raise Overdrawn("savings", amount)
        collective.allreduce(np.ones(1), collective.Op.SUM)

    with pytest.raises(Overdrawn, match=r"^savings lacks 5$") as caught:
        withdraw(5)
    assert "in withdraw\n" in str(caught.value.__cause__)


def test_a_crashed_call_starts_afresh_on_all_ranks_and_counts_once(tmp_path):
    rows, crashed = np.arange(100_000.0), tmp_path / "crashed"

    def total(factor):
        run.log_metric("tries", 1)
        if collective.get_rank() == 1 and not crashed.exists():
            crashed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return collective.allreduce(rows * factor, collective.Op.SUM), os.environ["COLOUR"]

    options = {"workers": 2, "storage": str(tmp_path / "calls"), "env": {"COLOUR": "red"}}
    with Run("delays", "crash", local=True) as run, Executor(local=True, **options) as pool:
        future = pool.submit(total, factor=3)
    summed, colour = future.result()
    assert crashed.exists()
    assert (summed == rows * 6).all()
    assert colour == "red"
    assert run.summary()["tries"].count == 1

    for stored in (tmp_path / "calls").iterdir():
        stored.write_bytes(stored.read_bytes() + b".")
    with pytest.raises(XgbjobError, match="but the job pins"):
        get_future(future.job_name).result()


def test_cancel_stops_a_running_call(tmp_path):
    def forever():
        (tmp_path / "pid").symlink_to(f"/proc/{os.getpid()}")
        time.sleep(3600)

    with Executor(local=True) as pool:
        future = pool.submit(forever)
        while not (tmp_path / "pid").exists():
            assert concurrent.futures.wait([future], 0.05).not_done
        assert future.running()
        assert future.cancel()
        assert list(concurrent.futures.as_completed([future])) == [future]
    while (tmp_path / "pid/fd/1").exists():
        time.sleep(0.05)
    assert list(list_futures(local=True)) == []


def test_what_is_too_large_is_refused_with_advice():
    with Executor(local=True) as pool:
        with pytest.raises(XgbjobError, match=r"the call of len is 300,\d+ bytes.*storage="):
            pool.submit(len, bytes(300_000))
        with pytest.raises(JobFailed, match=r"ResultTooLarge.*storage="):
            pool.map(lambda size: bytes(size), [300_000])


@pytest.mark.parametrize(
    ("change", "reason", "words"),
    [
        ({}, "PayloadChanged", "pins " + "0" * 64),
        (
            {"python": "3.8"},
            "PythonMismatch",
            "Python 3.8, and the image has Python {}.{}".format(*sys.version_info),
        ),
    ],
)
def test_a_call_that_must_not_be_loaded_fails_at_once(change, reason, words, tmp_path):
    function = {
        "name": "f",
        "python": "{}.{}".format(*sys.version_info),
        "sha256": "0" * 64,
        "payload": "AA==",
    }
    job = {"apiVersion": "xgbjob.dev/v1alpha1", "kind": "XGBoostJob", "metadata": {"name": "f"}}
    Path(tmp_path, "job.yaml").write_text(json.dumps(job | {"spec": {"function": function | change}}))
    command = [sys.executable, "-m", "xgbjob", "run", "job.yaml", "--json"]
    status = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout.splitlines()[-1])
    assert (status["reason"], status["restarts"]) == (reason, 0)
    assert words in status["message"]
