"""One fault at a time, and what it must leave untouched. test_chaos.py mixes them."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.runtime import shops
from tests.runtime.breakpoints import Breakpoints
from tests.runtime.jobs import (
    DEADLOCK,
    LocalJob,
    again_if_deadlocked,
    eventually,
    is_alive,
    loads,
    round_of,
    run,
)
from tests.runtime.test_kept_logs import texts
from xgbjob_worker.rank.shutdown import LEAVE_SIGNAL

ROUNDS = 400
STALL = 12
HALF_WAY = ROUNDS // 2
CLONE_NEWNET = 0x40000000


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


def spec(data, rounds=ROUNDS, params=None, **more):
    params = {"eta": 0.02, "max_depth": 4} | (params or {})
    job = shops.job(data, rows=40_000, large=True, rounds=rounds, params=params)
    return job | {"checkpoint": {"everySeconds": 3600}} | more


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    done = run(spec(data), tmp_path_factory.mktemp("unbroken")).succeeded()
    shops.assert_read_by_pieces(done)
    return done


def assert_same(job, unbroken):
    job.succeeded()
    assert job.sha256 == unbroken.sha256
    assert job.report["history"] == unbroken.report["history"]


def starting_rounds(job):
    return [int(found) for found in re.findall(r"Generation \d+ starts .* at round (\d+)", job.log)]


def checkpoints(job):
    return sorted(Path(job.status["checkpoint"]["uri"]).parent.iterdir())


@pytest.mark.parametrize("ranks", [1, 2])
@again_if_deadlocked
def test_a_survivor_keeps_its_process_and_every_round(data, tmp_path, unbroken, ranks):
    """With two ranks in the one worker, the other hands over its rounds as the worker goes down."""
    shape = spec(data, workers=2 // ranks)
    with LocalJob(shape, tmp_path, "--ranks-per-worker", ranks, brake_at=HALF_WAY) as job:
        seen = round_of(job.wait_for_round(5))
        survivor = job.pid(1)
        os.kill(job.pid(0), signal.SIGKILL)
        assert_same(job, unbroken)
    job.assert_no_deadlock()
    assert (job.pid(1) == survivor) == (ranks == 1)
    assert job.status["restarts"] == len(job.report["recoveries"]) == 1
    assert job.status["resumed"]["round"] == starting_rounds(job)[1]
    assert starting_rounds(job)[1] >= seen - 1  # Rank 0 may have finished a round just before rank 1 could.


@again_if_deadlocked
def test_a_new_tracker_takes_the_survivors_rounds(data, tmp_path, unbroken):
    with LocalJob(spec(data), tmp_path, brake_at=HALF_WAY) as job:
        seen = round_of(job.wait_for_round(5))
        workers = [job.pid(0), job.pid(1)]
        os.kill(job.tracker_pid, signal.SIGKILL)
        assert_same(job, unbroken)
    job.assert_no_deadlock()
    assert [job.pid(0), job.pid(1)] == workers
    assert starting_rounds(job)[1] >= seen


def test_a_lone_worker_that_is_told_to_stop_hands_over_its_rounds(data, tmp_path):
    with LocalJob(spec(data, workers=1, runPolicy={"backoffLimit": 0}), tmp_path, brake_at=HALF_WAY) as job:
        seen = round_of(job.wait_for_round(5))
        os.kill(job.pid(0), signal.SIGTERM)
        job.succeeded()
    assert starting_rounds(job)[1] >= seen


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_worker_with_notice_trains_on_until_its_replacement_is_ready(data, tmp_path, unbroken, ranks):
    """With two ranks in the one worker, no process is left of the first generation."""
    breakpoints = Breakpoints(tmp_path / ".breakpoints")
    shape = spec(data, workers=2 // ranks, runPolicy={"backoffLimit": 0})
    with LocalJob(shape, tmp_path, "--ranks-per-worker", ranks, env=breakpoints.env, brake_at=50) as job:
        job.wait_for_round(5)
        before = job.pid(0), job.pid(1)
        breakpoints.arm("loading", read=1)
        os.kill(before[0] if ranks == 1 else parent_of(before[0]), signal.SIGTERM)
        eventually(lambda: breakpoints.waiting == ranks)
        held_at = round_of(job.status)
        meanwhile = job.wait_for(lambda status: round_of(status) >= held_at + 2 and "checkpoint" in status)
        assert meanwhile["message"].endswith("(SIGTERM); replacing it while training goes on")
        breakpoints.arm(None)
        job.wait_for(lambda status: status["phase"] == "Running")
        eventually(lambda: not is_alive(before[0]))
        assert_same(job, unbroken)
    first, second = starting_rounds(job)
    assert (first, second > round_of(meanwhile), job.pid(1) == before[1]) == (0, True, ranks == 1)
    assert "Generation 1 ends: worker-0 is being replaced\n" in job.log
    assert "Lost touch" not in job.log
    [recovery] = job.report["recoveries"]
    assert (recovery["round"], recovery["causes"][0]["reason"]) == (second, "Terminated")
    assert f"Round {second} of" in (job.output / "logs/train.log").read_text()


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def test_a_frozen_worker_is_named_and_replaced(data, tmp_path, unbroken):
    policy = {"stallTimeoutSeconds": STALL, "backoffLimit": 0}
    with LocalJob(spec(data, runPolicy=policy), tmp_path, brake_at=HALF_WAY) as job:
        job.wait_for_round(5)
        frozen = job.pid(1)
        os.kill(frozen, signal.SIGSTOP)
        assert "worker-1 has been silent" in job.wait_for(lambda s: s["phase"] == "Recovering")["message"]
        assert_same(job, unbroken)
    assert not is_alive(frozen)


def hooking(folder, method, program, rounds=(21,)):
    """Variables that make rank 1 run `program` after a Booster's method, once in each of `rounds`.

    It sees when the method `began`, and may change its `result`. The file `hooked-ROUND` appears before the
    program runs, and holds the result afterwards.
    """
    (folder / "sitecustomize.py").write_text(f"""
import gc, pathlib, re, threading, time, xgboost
original = xgboost.Booster.{method}
def hook(booster, *arguments):
    began = time.monotonic()
    result = original(booster, *arguments)
    done = arguments[1] + 1 if "{method}" == "update" else booster.num_boosted_rounds()
    mark = pathlib.Path(f"hooked-{{done}}")
    if xgboost.collective.get_rank() == 1 and done in {rounds} and not mark.exists():
        mark.touch()
        {program}
        mark.write_text(str(result))
    return result
xgboost.Booster.{method} = hook""")
    return {"PYTHONPATH": str(folder)}


def test_a_rank_that_deadlocks_restarts_with_its_rows(data, tmp_path, unbroken):
    """Its worker is not replaced, and no crash is counted. The second time, the rank has a launcher."""
    env = hooking(tmp_path, "update", "threading.Event().wait()", rounds=(21, 41))
    processes = set()
    with LocalJob(spec(data, runPolicy={"backoffLimit": 0}), tmp_path, env=env) as job:
        for stuck_in in (21, 41):
            job.wait_for_round(stuck_in - 1)
            eventually((tmp_path / f"hooked-{stuck_in}").exists)
            processes.add(job.pid(1))
            os.kill(job.pid(0), LEAVE_SIGNAL)
        assert_same(job, unbroken)
    assert job.log.count(f"Rank 1 {DEADLOCK}") == 2
    kept = texts((job.output / "logs/train.log").read_bytes(), "worker-1", 0)
    assert (kept.count("Rank 1 of 2 holds"), loads(kept)) == (3, 1)
    assert len(processes | {job.pid(1)}) == 3
    assert (job.status["ledger"]["workers"], job.status["ledger"]["crashes"]) == ([2, 0], 0)


def test_a_sum_from_a_failing_collective_call_is_not_kept(data, tmp_path, unbroken):
    """Rank 1 gets wrong metrics as its connections break, and no error until its next call."""
    sever = '[each.sever() for each in gc.get_objects() if type(each).__name__ == "Communicator"]'
    env = hooking(tmp_path, "eval_set", f'{sever}; result = re.sub(r":[.0-9]+", ":9", result)')
    done = run(spec(data), tmp_path, env=env)
    assert_same(done, unbroken)
    assert set(re.findall(r":(\S+)", (tmp_path / "hooked-21").read_text())) == {"9"}
    assert "Lost touch with a peer after round 20" in done.log
    assert starting_rounds(done) == [0, 20]


def test_a_long_round_is_not_a_hang(tmp_path):
    """However fast the machine, rank 1 works on the one round for two stall timeouts, while rank 0 waits."""
    slow = {"num_parallel_tree": 500, "max_depth": 3}
    job = shops.job(tmp_path, rows=200_000, rounds=1, params=slow, runPolicy={"stallTimeoutSeconds": 2})
    env = hooking(tmp_path, "update", "while time.monotonic() < began + 4: pass", rounds=(1,))
    done = run(job, tmp_path, env=env).succeeded()
    assert (tmp_path / "hooked-1").read_text()
    assert (done.status["restarts"], starting_rounds(done)) == (0, [0])


@pytest.mark.skipif(os.geteuid() != 0, reason="a network namespace needs root")
@again_if_deadlocked
def test_a_cut_between_workers_is_noticed_though_they_reach_the_tracker(data, tmp_path, unbroken):
    if not (shutil.which("ip") and shutil.which("iptables")):
        pytest.skip("needs iproute2 and iptables")

    def scenario():
        assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0  # For this thread, and what it starts.
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        with LocalJob(
            spec(data, runPolicy={"stallTimeoutSeconds": STALL}), tmp_path, brake_at=HALF_WAY
        ) as job:
            job.wait_for_round(5)
            survivor = job.pid(0)
            listening = subprocess.run(["ss", "-Hltnp"], check=True, capture_output=True, text=True).stdout
            port = re.search(rf":(\d+) .*pid={job.tracker_pid},", listening)[1]
            for rule in (f"--sport {port} -j ACCEPT", f"--dport {port} -j ACCEPT", "-j DROP"):
                subprocess.run(["iptables", "-A", "INPUT", "-p", "tcp", *rule.split()], check=True)
            assert "worker-1 is cut off" in job.wait_for(lambda s: s["phase"] == "Recovering")["message"]
            subprocess.run(["iptables", "-F", "INPUT"], check=True)
            assert_same(job, unbroken)
        job.assert_no_deadlock()
        assert job.pid(0) == survivor

    with ThreadPoolExecutor(1) as isolated:
        isolated.submit(scenario).result()


def test_a_job_resumes_past_a_torn_checkpoint_but_never_from_other_work(data, tmp_path, unbroken):
    first = run(spec(data, 250, checkpoint={"everyRounds": 100}), tmp_path).succeeded()
    *earlier, newest = checkpoints(first)  # A slow disk merges some.
    newest.write_bytes(newest.read_bytes()[:-100])

    second = run(spec(data), tmp_path)
    assert_same(second, unbroken)
    assert starting_rounds(second) == [int(re.search(r"\d+", earlier[-1].name)[0])]
    assert second.status["warnings"] == [f"The checkpoint {newest.name} is damaged, and was passed over."]

    shorter = run(spec(data, 250, overwrite=True), tmp_path).succeeded()
    assert (shorter.sha256, starting_rounds(shorter)) == (first.sha256, [ROUNDS])
    assert starting_rounds(run(spec(data, 5, {"eta": 0.5}), tmp_path).succeeded()) == [0]


@pytest.mark.parametrize(
    ("label", "params"),
    [
        ("amount", {"objective": "reg:squarederror"}),
        ("grade", {"objective": "multi:softprob", "eval_metric": ["mlogloss", "auc"]}),
    ],
)
def test_other_workers_go_on_from_what_the_trees_really_predict(tmp_path, label, params):
    """Another number of ranks sketches other bins, in the middle of which the earlier trees split."""
    for workers, rounds in ((2, 20), (1, 22)):
        job = shops.job(
            tmp_path, label=label, rows=20_000, large=True, rounds=rounds, params=params, workers=workers
        )
        done = run(job, tmp_path).succeeded()
    assert starting_rounds(done) == [20]
    expected = shops.score(done.model_path, {"train": shops.matrix(shops.table(20_000), label)}, params)
    for key, value in expected.items():
        assert done.status["metrics"][key] == pytest.approx(value, rel=1e-5)
        assert done.report["history"][key][-1] == pytest.approx(value, rel=1e-5)


def test_a_model_whose_earlier_trees_change_resumes_exactly_too(tmp_path):
    def dart(rounds):
        return shops.job(tmp_path, rounds=rounds, params={"booster": "dart", "rate_drop": 0.3})

    whole = run(dart(30), tmp_path / "whole").succeeded()
    run(dart(12), tmp_path / "parts").succeeded()
    resumed = run(dart(30), tmp_path / "parts")
    assert_same(resumed, whole)
    assert starting_rounds(resumed) == [12]
    assert (resumed.status["resumed"]["round"], whole.status.get("resumed")) == (12, None)
    shorter = run(dart(12) | {"overwrite": True}, tmp_path / "parts")
    assert "checkpoints hold 30 rounds" in shorter.failed("InvalidParameter")


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small volume needs root")
def test_a_full_volume_shows_as_a_condition_and_harms_no_checkpoint(data, tmp_path, unbroken):
    (volume := tmp_path / "volume").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128k", "tmpfs", volume], check=True)
    try:
        places = ["--checkpoint-dir", volume, "--output", tmp_path / "out"]
        full = run(spec(data, checkpoint={"everyRounds": 20}), tmp_path, *places)
        assert_same(full, unbroken)
        condition = next(c for c in full.status["conditions"] if c["type"] == "CheckpointHealthy")
        assert condition["status"] == "False"
        assert "no space left on device" in condition["message"]
        assert f"warning: {condition['message']}" in full.log
        saved = full.status["checkpoint"]["round"]
        assert 0 < saved < ROUNDS
        shorter = run(spec(data, saved, overwrite=True), tmp_path, *places)
        assert starting_rounds(shorter.succeeded()) == [saved]
    finally:
        eventually(lambda: subprocess.run(["umount", volume], check=False).returncode == 0)
