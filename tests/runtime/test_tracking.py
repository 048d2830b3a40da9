"""Jobs that are recorded in a real MLflow server."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from tests.runtime.jobs import LocalJob, eventually, manifest, run
from tests.runtime.mlflow_server import QUIET, Gateway, mlflow_server
from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import Failure, Report, Stage
from xgbjob_worker.checkpoint.trials import Trial
from xgbjob_worker.tracking.messages import JobRecord


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as started:
        yield started


@pytest.fixture
def rows(tmp_path):
    lines = (f"{n % 17},{n % 5},{int((n % 17 + n % 5 + n % 7) > 12)}" for n in range(600))
    (path := tmp_path / "rows.csv").write_text("\n".join(["a,b,y", *lines]))
    return path


def training(rows, uri, name, rounds=30, **more):
    params = {"objective": "binary:logistic", "max_depth": 2, "eval_metric": ["error@0.7", "auc"]}
    return {
        "data": {"train": str(rows), "label": "y", "split": {"validation": 0.2, "test": 0.2}},
        "train": {"rounds": rounds, "params": params},
        "checkpoint": {"everyRounds": 5},
        "resources": {"cpu": 1},
        "tracking": {"mlflow": {"uri": uri, "experiment": name, "registerAs": name}},
    } | more


def health(status):
    return next((each for each in status["conditions"] if each["type"] == "TrackingHealthy"), {})


def test_a_job_is_one_run_and_one_version_through_an_outage_and_lost_trackers(server, rows, tmp_path):
    with Gateway(server) as gateway:
        gateway.down = True
        spec = training(rows, gateway.uri, "faults", 300, promote={"to": str(tmp_path / "current")})
        spec["env"] = [{"name": "MLFLOW_TRACKING_TOKEN", "value": gateway.token}]
        with LocalJob(manifest(spec, "nightly"), tmp_path, brake_at=10) as job:
            job.wait_for(lambda status: health(status).get("reason") == "TrackingFailed")
            assert "not now, Bearer ***" in health(job.status)["message"]
            job.wait_for_round(10)

            def kill_tracker():
                os.kill(job.tracker_pid, signal.SIGKILL)

            gateway.after = {"runs/create": kill_tracker, "model-versions/create": kill_tracker}
            gateway.after["runs/log-batch"] = lambda: None
            gateway.down = False
            job.wait_for(lambda status: health(status).get("reason") == "TrackingCurrent")
            eventually(lambda: "round/train-auc" in server.runs("faults")[0]["metrics"])
            assert server.runs("faults")[0]["status"] == "RUNNING"
            job.succeeded()

    assert (gateway.after, job.status["restarts"]) == ({}, 2)
    assert health(job.status)["reason"] == "TrackingComplete"
    [recorded], [version] = server.runs("faults"), server.versions("faults")
    assert recorded["status"] == "FINISHED"
    url = f"{gateway.uri}/#/experiments/{recorded['experiment_id']}/runs/{recorded['run_id']}"
    assert job.status["tracking"] == {"runId": recorded["run_id"], "url": url, "version": "1"}
    assert version["run_id"] == server.champion("faults")["run_id"] == recorded["run_id"]
    assert recorded["params"].items() >= {"max_depth": "2", "train.rounds": "300", "data.label": "y"}.items()
    tags = {"xgbjob.name": "nightly", "xgbjob.uid": job.report["job"]["uid"], "xgbjob.sha256": job.sha256}
    assert recorded["tags"].items() >= tags.items()
    for key, values in job.report["history"].items():
        assert server.history(recorded, f"round/{key.replace('@', '_at_')}") == list(enumerate(values, 1))
    assert server.history(recorded, "test-auc") == [(0, job.status["metrics"]["test-auc"])]
    files = {name: name for name in ("report.json", "report.html", "schema.json")}
    files |= {
        name.replace("mlflow/", "model/", 1): name for name in job.report["outputs"] if "mlflow/" in name
    }
    assert "model/MLmodel" in files
    for path, name in files.items():
        assert server.artifact(recorded, path) == (job.output / name).read_bytes()
    assert "warning: Cannot record in MLflow" in job.log
    assert f"mlflow: {url}" in job.log
    stored = [file.read_bytes() for file in (tmp_path / "xgbjob-runs").rglob("*") if file.is_file()]
    assert gateway.token not in str([job.statuses, job.log, recorded, stored])


def test_a_search_that_misses_its_gate_has_its_trials_and_report_but_no_version(server, rows, tmp_path):
    tune = {"trials": 3, "space": {"max_depth": {"values": [1, 2, 3]}}}
    spec = training(rows, server.uri, "search", 5, tune=tune, require=[{"metric": "test-auc", "min": 2}])
    job = run(spec, tmp_path)
    job.failed("QualityGate")
    parent, *children = server.runs("search")
    assert (parent["status"], parent["tags"]["xgbjob.reason"]) == ("FAILED", "QualityGate")
    assert json.loads(server.artifact(parent, "report.json")) == job.report
    assert (server.versions("search"), server.artifact(parent, "model/MLmodel")) == ([], None)
    trials = job.report["tuning"]["trials"]
    assert [
        (each["tags"]["mlflow.parentRunId"], each["params"]["max_depth"], each["metrics"]["validation-auc"])
        for each in children
    ] == [(parent["run_id"], str(each["params"].get("max_depth", 2)), each["score"]) for each in trials]
    assert server.history(parent, "trial/validation-auc") == [
        (each["trial"], each["score"]) for each in trials
    ]


def test_a_failure_that_only_the_supervisor_sees_ends_the_run(server, rows, tmp_path):
    spec = training(rows, server.uri, "crash", 300, runPolicy={"backoffLimit": 0})
    with LocalJob(spec, tmp_path, brake_at=2) as job:
        job.wait_for_round(1)
        os.kill(job.pid(rank=0), signal.SIGKILL)
        message = job.failed("BackoffLimitExceeded")
    [recorded] = server.runs("crash")
    assert (recorded["status"], recorded["tags"]["xgbjob.message"]) == ("FAILED", message)


def test_a_server_that_never_answers_fails_no_job_and_only_the_recorder_imports_mlflow(rows, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        spec = training(rows, f"http://127.0.0.1:{deaf.getsockname()[1]}", "deaf")
        job = run(spec, tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}).succeeded()
    assert job.model_path.exists()
    assert (health(job.status)["status"], health(job.status)["reason"]) == ("False", "TrackingIncomplete")
    assert "the model, the registered version, the run's state" in health(job.status)["message"]
    assert "warning: Not recorded in MLflow" in job.log
    imported = set(re.findall(r"import time:.*\| +(\w+)", job.log))
    assert imported & {"xgboost", "mlflow"} == {"xgboost"}


def test_run_says_what_to_install_before_it_trains(rows, tmp_path):
    (tmp_path / "job.yaml").write_text(json.dumps(manifest(training(rows, "http://127.0.0.1:1", "none"))))
    program = (
        "import importlib.metadata as m, xgbjob.cli; m.distributions = lambda **_: (); xgbjob.cli.main()"
    )
    command = [sys.executable, "-c", program, "run", "job.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "pip install mlflow-skinny" in done.stderr) == (2, True)
    assert not (tmp_path / "xgbjob-runs").exists()


@pytest.fixture
def client(server, monkeypatch):
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    from mlflow import MlflowClient

    return MlflowClient(server.uri, server.uri)


def test_one_run_lasts_through_suspension_and_retries_and_its_twin_goes(server, client, rows):
    from xgbjob_worker.tracking.recorder import Recorder

    spec = training(
        rows, server.uri, "lasting", tune={"trials": 2, "space": {"max_depth": {"values": [1, 2]}}}
    )
    job = Assignment.model_validate({"name": "job", "uid": "1", "spec": spec, "home": "home"})
    trials = [Trial(trial=1, state="pruned", params={}, score=0.5)]
    first = JobRecord(fingerprint="a", history={"auc": [0.5, None, 0.7]}, trials=trials, tuned="auc")
    failed = Report(stage=Stage.FAILED, failure=Failure(reason="Diverged", message="oh"))

    def record(record):
        """Each time by a new recorder, as after a lost tracker."""
        answers = []
        Recorder(job, answers.append).record(record)
        assert (answers[-1].error, answers[-1].missing) == (None, [])
        return server.runs("lasting")[0]

    began = record(first)
    client.create_run(began["experiment_id"], began["start_time"] - 1, began["tags"])
    assert record(first.replace(stopped=True))["status"] == "KILLED"
    assert record(first)["status"] == "RUNNING"
    client.delete_tag(began["run_id"], "xgbjob.recorded")
    assert record(first.replace(final=failed))["tags"]["xgbjob.reason"] == "Diverged"
    assert record(first.replace(stopped=True))["status"] == "FAILED"
    retried = record(JobRecord(fingerprint="b", history={"auc": [0.9]}))
    assert (retried["run_id"], retried["status"]) == (began["run_id"], "RUNNING")
    assert "xgbjob.reason" not in retried["tags"]
    assert server.history(retried, "round/auc") == [(1, 0.5), (3, 0.7)]
    assert server.history(retried, "round.2/auc") == [(1, 0.9)]
    assert [each["status"] for each in server.runs("lasting")] == ["RUNNING", "KILLED"]


def test_files_on_a_plain_path_count_only_if_the_server_sees_them(
    server, client, rows, tmp_path, monkeypatch
):
    from xgbjob_worker.tracking.recorder import Recorder

    client.create_experiment("shared", str(tmp_path / "artifacts"))
    client.create_experiment("apart", "/proc/self/cwd/apart")  # Another folder for each process.
    client.create_experiment("unwritable", str(rows))
    spec = training(rows, server.uri, "shared", 2)
    done = run(manifest(spec), tmp_path).succeeded()
    assert health(done.status)["reason"] == "TrackingComplete"

    monkeypatch.chdir(tmp_path)
    job = {"name": "job", "uid": done.report["job"]["uid"], "home": "home"}
    final, answers = Report(stage=Stage.SUCCEEDED, output=str(done.output), model=done.status["model"]), []
    for name in ("apart", "unwritable"):
        own = Assignment.model_validate(job | {"spec": training(rows, server.uri, name, 2)})
        Recorder(own, answers.append).record(JobRecord(final=final))
        assert answers[-1].missing == ["the report", "the model", "the registered version"]
        assert "--artifacts-destination" in answers[-1].error


def test_a_slow_job_leaves_the_alias_with_the_later_promotion(server, client):
    from xgbjob_worker.tracking import versions

    client.create_registered_model("race")
    run = client.create_run("0").info
    for folder in ("later", "earlier"):
        tags = {versions.PROMOTED_AS: folder}
        client.create_model_version("race", f"{run.artifact_uri}/{folder}", run.run_id, tags)

    def follow(*pointers):
        versions.follow_pointer(client, "race", iter([*pointers, pointers[-1]]).__next__)
        return server.champion("race")["source"].rpartition("/")[2]

    assert follow("to/earlier") == "earlier"
    assert follow("to/earlier", "to/later") == "later", "promoted between the read and the write"
    assert follow("to/unregistered") == "later"
