"""tests/runtime/test_nccl.py with the real NCCL. These tests have never been run."""

import os
import shutil
import signal

import pytest

from tests.runtime import shops
from tests.runtime.jobs import DEADLOCK, KEPT_ROWS, LocalJob, eventually, is_alive, run
from tests.runtime.test_recovery import assert_same, hooking, starting_rounds

GPUS = pytest.importorskip("cupy").cuda.runtime.getDeviceCount()
TWO_GPUS = pytest.mark.skipif(GPUS < 2, reason="NCCL takes only one rank on each GPU")
STALL = 15
HANG = "threading.Event().wait()"


def spec(folder, **more):
    shape = {"rows": 200_000, "rounds": 400, "resources": {"gpu": 1}, "checkpoint": {"everySeconds": 3600}}
    return shops.job(folder, **shape | {"runPolicy": {"stallTimeoutSeconds": STALL}} | more)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return run(spec(folder / "data"), folder).succeeded()


def test_two_ranks_on_one_gpu_fail_at_once(tmp_path):
    done = run(spec(tmp_path / "data"), tmp_path, env={"CUDA_VISIBLE_DEVICES": "0,0"})
    assert "same CUDA device" in done.failed("NoUsableGPU")
    assert starting_rounds(done) == [0]


def test_a_missing_nccl_fails_at_once(tmp_path):
    program = "import xgboost.collective\nxgboost.collective._find_nccl = lambda: '/missing/libnccl.so.2'"
    (tmp_path / "sitecustomize.py").write_text(program)
    env = {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": f"0,{min(1, GPUS - 1)}"}
    done = run(spec(tmp_path / "data"), tmp_path, env=env)
    assert "Failed to load NCCL" in done.failed("NoUsableGPU")
    assert starting_rounds(done) == [0]


@TWO_GPUS
def test_nccl_with_no_interface_ends_the_job(tmp_path):
    done = run(spec(tmp_path / "data"), tmp_path, env={"NCCL_SOCKET_IFNAME": "=missing0"})
    assert "NCCL failure" in done.failed()
    assert done.status["reason"] in ("CommunicationFailed", "NoUsableGPU")  # It depends on NCCL's release.
    eventually(lambda: not any(map(is_alive, done.pids)))


@TWO_GPUS
def test_a_rank_that_waits_in_an_all_reduce_is_idle_and_keeps_its_rows(tmp_path, unbroken):
    """Rank 1 stops after round 2, so rank 0 waits in NCCL. The tracker must see that it does no work."""
    env = hooking(tmp_path, "update", HANG, rounds=(2,))
    with LocalJob(spec(tmp_path / "data"), tmp_path, env=env) as job:
        eventually((tmp_path / "hooked-2").exists)
        shutil.rmtree(tmp_path / "data")
        assert_same(job, unbroken)
    assert f"ends: the ranks waited for each other for {STALL} s" in job.log
    assert job.log.count(KEPT_ROWS) == job.log.count(DEADLOCK) > 0
    assert job.status["restarts"] == 0


@TWO_GPUS
def test_a_round_that_keeps_the_gpu_busy_is_no_hang(tmp_path):
    busy = (
        "import cupy; x = cupy.ones((4096, 4096))\n        while time.monotonic() < began + 45: (x @ x).get()"
    )
    done = run(spec(tmp_path / "data"), tmp_path, env=hooking(tmp_path, "update", busy, rounds=(2,)))
    assert starting_rounds(done.succeeded()) == [0]


@TWO_GPUS
def test_a_survivor_keeps_its_rows_and_rounds(tmp_path, unbroken):
    with LocalJob(spec(tmp_path / "data"), tmp_path, brake_at=200) as job:
        job.wait_for_round(205)
        os.kill(job.pid(1), signal.SIGKILL)
        assert_same(job, unbroken)
    assert starting_rounds(job)[1] >= 200
    assert job.log.count(f"Rank 0 {KEPT_ROWS}") == job.log.count(f"Rank 0 {DEADLOCK}")
    assert job.status["ledger"]["workers"] == [0, 1]
