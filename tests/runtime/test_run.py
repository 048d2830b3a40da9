"""`xgbjob run` and `xgbjob validate` as commands: exit codes, signals, folders, and what is left behind."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest
import yaml

from tests.runtime.jobs import LocalJob, again_if_deadlocked, eventually, is_alive, manifest, round_of, run

ENDLESS = 1_000_000


@pytest.fixture
def project(tmp_path):
    """A folder with rows.csv, and a name that a shell would trip over."""
    dice, folder = random.Random(0), tmp_path / "my prøject"
    folder.mkdir()
    rows = [(dice.random(), dice.random()) for _ in range(500)]
    (folder / "rows.csv").write_text("a,b,y\n" + "".join(f"{a},{b},{a * b}\n" for a, b in rows))
    return folder


def spec(rounds=5, **fields):
    return {"workers": 2, "data": {"train": "rows.csv", "label": "y"}, "train": {"rounds": rounds}} | fields


def xgbjob(*arguments, cwd, stdin=None):
    command = [sys.executable, "-m", "xgbjob", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, text=True, timeout=180)


def family(job):
    return [process.pid for process in psutil.Process(job.process.pid).children(recursive=True)]


def test_paths_start_at_the_manifest_and_flags_at_the_shell(project, tmp_path):
    (project / "job.yaml").write_text(yaml.safe_dump(manifest(spec(output="unused"))))
    result = xgbjob("run", project / "job.yaml", "--output", "out", "--checkpoint-dir", "saved", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert "5/5" in result.stderr
    assert f"model: {tmp_path}/out/model/model.ubj" in result.stderr
    assert list(tmp_path.glob("saved/test/*/checkpoints/*"))
    assert sorted(path.name for path in project.iterdir()) == ["job.yaml", "rows.csv"]


def test_a_clusters_manifest_runs_from_standard_input_with_its_claim_served(project):
    data = {"train": "pvc://tables/rows.csv", "label": "y"}
    text = yaml.safe_dump(manifest(spec(data=data, output="pvc://models/a", runPolicy={"suspend": True})))
    refused = xgbjob("run", "-", cwd=project, stdin=text)
    assert refused.returncode == 2
    assert "--claim tables=DIR" in refused.stderr

    result = xgbjob("run", "-", "--json", "--claim", "tables=.", cwd=project, stdin=text)
    statuses = [json.loads(line) for line in result.stdout.splitlines()]
    assert (result.returncode, statuses[0]["phase"], statuses[-1]["phase"]) == (0, "Pending", "Succeeded")
    assert Path(statuses[-1]["output"]).is_relative_to(project / "xgbjob-runs")
    assert "spec.output cannot be reached" in result.stderr


def test_a_bucket_that_refuses_us_gives_way_to_a_local_folder(project):
    class Refusal(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Refusal) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "id",
            "AWS_SECRET_ACCESS_KEY": "not-to-be-shown",
        }
        env = [{"name": name, "value": value} for name, value in variables.items()]
        job = run(spec(output="s3://models/a", env=env), project).succeeded()
        server.shutdown()
    assert job.model_path.is_relative_to(project)
    assert "access was denied" in job.log
    assert "not-to-be-shown" not in job.log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_checkpoints_leaves_nothing_and_is_resumed_from(project, tmp_path, number):
    (scratch := tmp_path / "scratch").mkdir()
    with LocalJob(spec(ENDLESS), project, env={"TMPDIR": str(scratch)}) as job:
        seen = round_of(job.wait_for_round(20))
        processes = family(job)
        job.interrupt(number)
    assert (job.exit_code, job.status["phase"], job.status["restarts"]) == (128 + number, "Suspended", 0)
    saved = job.status["checkpoint"]["round"]
    assert saved >= seen
    assert list(scratch.iterdir()) == []
    eventually(lambda: not any(map(is_alive, processes)))

    resumed = run(spec(saved + 5), project).succeeded()
    assert min(filter(None, map(round_of, resumed.statuses))) >= saved
    assert f"at round {saved}" in resumed.log


def test_nothing_outlives_a_killed_runner_not_even_a_frozen_worker(project, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with LocalJob(spec(ENDLESS), project, "--ranks-per-worker", 2, env={"TMPDIR": str(scratch)}) as job:
        job.wait_for_round(1)
        assert [worker["rank"] for worker in job.status["workers"]] == [0, 1, 2, 3]
        processes = family(job)
        os.kill(job.pid(3), signal.SIGSTOP)
        os.kill(job.tracker_pid, signal.SIGSTOP)
        job.process.kill()
        eventually(lambda: not any(map(is_alive, processes)))
    assert list(scratch.iterdir()) == []


def test_the_loss_of_the_fork_server_ends_the_run(project):
    with LocalJob(spec(ENDLESS), project) as job:
        job.wait_for_round(1)
        processes = family(job)
        psutil.Process(job.tracker_pid).parent().kill()
        assert "run again" in job.failed("RunnerBroken")
    eventually(lambda: not any(map(is_alive, processes)))


def test_a_second_run_of_the_same_job_is_turned_away(project):
    with LocalJob(spec(ENDLESS), project) as job:
        job.wait_for_round(1)
        second = xgbjob("run", "job.yaml", cwd=project)
    assert second.returncode == 1
    assert "already running" in second.stderr


@again_if_deadlocked
def test_a_crash_is_recovered_from_until_the_limit(project, tmp_path):
    endless = spec(ENDLESS, runPolicy={"backoffLimit": 1})
    with LocalJob(endless, project, "--checkpoint-dir", tmp_path) as job:
        job.wait_for_round(1)
        survivor = job.pid(0)
        os.kill(job.pid(1), signal.SIGKILL)
        recovering = job.wait_for(lambda status: status["phase"] == "Recovering")
        assert recovering["message"].startswith("worker-1 was killed by SIGKILL")
        job.wait_for_round(round_of(recovering) + 1)
        job.assert_no_deadlock()
        assert (job.pid(0), job.status["restarts"]) == (survivor, 1)
        os.kill(survivor, signal.SIGKILL)
        assert "worker-0 was killed" in job.failed("BackoffLimitExceeded")


def test_the_deadline_holds(project):
    job = run(spec(ENDLESS, runPolicy={"activeDeadlineSeconds": 1}), project)
    assert "activeDeadlineSeconds" in job.failed("DeadlineExceeded")


@pytest.mark.parametrize(
    ("command", "fields", "code", "words"),
    [
        ("validate", {}, 0, "test is valid"),
        ("validate", {"train": {"rounds": 1, "params": {"max_dept": 3}}}, 2, "max_depth"),
        ("validate", {"wokers": 2}, 2, "spec.wokers: unknown field"),
        ("run", {"wokers": 2}, 2, "spec.wokers: unknown field"),
        ("run", {"data": {"train": "absent.csv", "label": "y"}}, 1, "absent.csv"),
    ],
)
def test_exit_codes(project, command, fields, code, words):
    result = xgbjob(command, "-", cwd=project, stdin=yaml.safe_dump(manifest(spec(**fields))))
    assert result.returncode == code
    assert words in result.stdout + result.stderr
    assert "Traceback" not in result.stderr


def test_help_loads_nothing_heavy(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "xgbjob", "download", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "click" in loaded
    assert not loaded & {"kubernetes", "numpy", "pydantic", "tqdm", "xgboost", "yaml"}
