"""Faults of NCCL, and ranks that are stuck after them. The collective is a stand-in: see `Nccl`."""

import os
import re
import shutil
import signal

import pytest

from tests.runtime import nccl, shops
from tests.runtime.breakpoints import Breakpoints
from tests.runtime.jobs import DEADLOCK, KEPT_ROWS, LocalJob, eventually, is_alive, run
from tests.runtime.nccl import Nccl
from tests.runtime.test_recovery import assert_same, starting_rounds

STALL = 4
TWO_WORKERS = {"workers": 2, "resources": {"gpu": 1, "cpu": 1}}
ONE_WORKER = {"workers": 1, "resources": {"gpu": 2, "cpu": 1}}


def spec(data, shape=TWO_WORKERS, **policy):
    params = {"max_depth": 3, "subsample": 0.8}
    job = shops.job(data, rows=20_000, large=True, rounds=60, params=params, **shape)
    return job | {"checkpoint": {"everySeconds": 3600}, "runPolicy": policy}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    done = run(spec(data), folder, env=Nccl(folder / ".nccl").env).succeeded()
    assert [worker["device"] for worker in done.status["workers"]] == ["cuda:0"] * 2
    shops.assert_read_by_pieces(done)
    return done


def endings(job):
    return re.findall(r"Generation \d+ ends: (.*)", job.log)


@pytest.mark.parametrize(
    ("text", "words"),
    [(nccl.FAILED_TO_LOAD, "cannot open shared object file"), (nccl.SAME_DEVICE, "a GPU of its own")],
    ids=["not loaded", "same device"],
)
def test_a_rank_that_cannot_use_nccl_fails_the_job_at_once(data, tmp_path, text, words):
    """It would never get out of the communicator, and its peer is left spinning."""
    fault = {"at": "connect", "rank": 1, "do": "raise", "text": text, "times": 99, "blocks_leaving": True}
    done = run(spec(data), tmp_path, env=Nccl(tmp_path / ".nccl", fault).env)
    message = done.failed("NoUsableGPU")
    assert message.startswith("Rank 1 cannot use NCCL.")
    assert words in message
    assert (starting_rounds(done), done.status["restarts"]) == ([0], 0)


def test_a_lasting_fault_ends_the_job_though_ranks_and_tracker_restart(data, tmp_path):
    """The first time, rank 1 hangs in leaving, so only its watchdog can tell the tracker of the error."""
    fault = {"at": 0, "rank": 1, "do": "raise", "text": nccl.SYSTEM_ERROR}
    collective = Nccl(
        tmp_path / ".nccl",
        fault | {"blocks_leaving": True},
        fault | {"do": "wait"},
        fault | {"times": 99},
        fault | {"rank": 0, "do": "sleep", "seconds": 0, "times": 2},
        fault | {"rank": 0, "times": 99},
    )
    with LocalJob(spec(data), tmp_path, env=collective.env) as job:
        eventually(lambda: collective.count(1) and collective.count(3) == 2)
        (stored,) = tmp_path.rglob(".jobs/*.json")
        eventually(lambda: "NCCL failure" in stored.read_text())
        os.kill(job.tracker_pid, signal.SIGKILL)
        message = job.failed("CommunicationFailed")
    assert re.match(
        r"The ranks lost each other 5 times in a row at round 0, with \d+ restarts inside", message
    )
    assert "NCCL_SOCKET_IFNAME" in message
    assert "NCCL failure: unhandled system error" in message
    assert (starting_rounds(job), job.status["ledger"]["workers"]) == ([0] * 6, [0, 0])
    eventually(lambda: not any(map(is_alive, job.pids)))


def test_early_hangs_are_noticed_and_long_work_is_not_and_no_row_is_read_again(data, tmp_path, unbroken):
    """Both ranks are in one pod, and restart twice. Rank 1 does so again, after spinning in the sketch."""
    collective = Nccl(
        tmp_path / ".nccl",
        {"at": "connect", "rank": 1, "do": "hang"},
        {"at": "build", "rank": 0, "do": "work", "seconds": STALL + 2},
        {"at": 0, "rank": 0, "do": "hang"},
        {"at": "sketch", "rank": 1, "do": "work", "seconds": 3600},
    )
    own = shutil.copytree(data, tmp_path / "data")
    with LocalJob(spec(own, ONE_WORKER, stallTimeoutSeconds=STALL), tmp_path, env=collective.env) as job:
        eventually(lambda: collective.count(0))
        shutil.rmtree(own)
        assert_same(job, unbroken)
    connecting, sketching, *others = endings(job)
    assert connecting == f"NCCL did not connect the ranks within {STALL} s"
    assert sketching.startswith("the ranks did not exchange their sketches")
    assert others == [f"the ranks waited for each other for {STALL} s", "the job is done"]
    assert collective.count(2) == 1
    assert job.log.count(DEADLOCK) == job.log.count(KEPT_ROWS) == 5
    assert job.status["restarts"] == 0


def test_a_rank_that_a_loss_leaves_in_nccl_keeps_its_rows_and_rounds(data, tmp_path, unbroken):
    """The second replacement can load only if the restarted rank tells the new tracker what it once read."""
    collective = Nccl(
        tmp_path / ".nccl",
        {"at": 10, "rank": 1, "do": "sleep", "seconds": 1},
        {"at": 20, "rank": 1, "do": "wait"},
        {"at": 40, "rank": 1, "do": "wait"},
    )
    with LocalJob(spec(data), tmp_path, env=collective.env) as job:
        eventually(lambda: collective.count(1) and collective.is_inside(0, 20))
        job.wait_for_round(20)
        first, lost = job.pid(0), job.pid(1)
        os.kill(lost, signal.SIGKILL)
        eventually(lambda: collective.count(2) and collective.is_inside(0, 40))
        job.wait_for_round(40)
        second = job.pid(0)
        os.kill(job.tracker_pid, signal.SIGKILL)
        os.kill(job.pid(1), signal.SIGKILL)
        assert_same(job, unbroken)
    assert 0 < starting_rounds(job)[1] <= 20  # With no checkpoint, these can only be rank 0's spare rounds.
    assert len({first, second, job.pid(0)}) == 3
    assert collective.readers & {first, second, job.pid(0)} == {first}
    assert job.status["ledger"]["workers"] == [0, 2]


def test_a_deadlocked_rank_on_cpus_keeps_the_rows_of_its_new_size_and_every_round(data, tmp_path):
    training = shops.job(data, rounds=100, workers=1, checkpoint={"everySeconds": 3600})
    unbroken = run(training, tmp_path / "unbroken").succeeded()
    breakpoints = Breakpoints(tmp_path / ".breakpoints")
    breakpoints.arm("round", round=3, rank=0)
    fault = {"at": 90, "rank": 1, "do": "wait"}
    collective = Nccl(tmp_path / ".nccl", fault, then=breakpoints.env["PYTHONPATH"])
    with LocalJob(training, tmp_path, env=breakpoints.env | collective.env) as job:
        job.wait_for_round(3)
        breakpoints.scale(2)
        breakpoints.arm(None)
        eventually(lambda: collective.count(0) and collective.is_inside(0, 90))
        job.wait_for_round(90)
        os.kill(job.pid(1), signal.SIGKILL)
        job.succeeded()
    assert "Generation 1 trains on until a changeover" in job.log
    assert job.status["model"]["treesSha256"] == unbroken.status["model"]["treesSha256"]
    assert (job.log.count(f"Rank 0 {DEADLOCK}"), job.log.count(f"Rank 0 {KEPT_ROWS}")) == (1, 1)
    assert job.pid(0) not in collective.readers
    assert starting_rounds(job)[-1] == 90
    assert "keeps its margins of round 80" in job.log
