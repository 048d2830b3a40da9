"""examples/nightly.yaml, from its schedule to a served prediction.

No minute has to pass. The schedule is told that it last ran weeks ago, and is then given one past night at a
time, whose job it makes at once. Its next time is a year off, so the test decides what each job sees.
"""

import contextlib
import hashlib
import json
import os
import runpy
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
import yaml

from tests import model_server
from tests.cluster import faults
from tests.cluster.driver import ROOT, TIMEOUT, until
from tests.cluster.test_cli import xgbjob
from tests.runtime.mlflow_server import mlflow_server

pytestmark = pytest.mark.exclusive

NODE, PORT = "10.244.0.1", 5000
"""node-1's own address, which exists only in the cluster's network namespaces."""
STORIES = ([(14, "usual")], [(11, "swapped"), (3, "usual")], [(14, "strike")])
"""The days that come before each night."""


@contextlib.contextmanager
def running(*command, env=None):
    with subprocess.Popen(command, env=env, start_new_session=True) as process:
        try:
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def reached_by_pods(cluster, port):
    """The URL at which pods reach a port of this machine's loopback. No route leads out of the node."""
    path = cluster.kubeconfig.parent / "mlflow.sock"
    inside = ("socat", f"TCP-LISTEN:{PORT},bind={NODE},fork,reuseaddr,backlog=128", f"UNIX:{path}")
    path.unlink(missing_ok=True)
    with running("socat", f"UNIX-LISTEN:{path},fork,backlog=128", f"TCP:127.0.0.1:{port}"):
        until(path.exists, "the socket")
        with running(ROOT / "hack/cluster", "enter", *inside, env=cluster.env):
            listening = f"TCP:{NODE}:{PORT},retry={TIMEOUT * 5},interval=0.2"
            cluster.control("enter", "socat", "-u", "/dev/null", listening)
            yield f"http://{NODE}:{PORT}"


def kill_operator(cluster):
    def restarts(pod):
        return pod["status"]["containerStatuses"][0]["restartCount"]

    pod = cluster.get("pod", name := until(cluster.leader, "a leader"))
    faults.send_signal(cluster, pod, "SIGKILL")
    until(lambda: restarts(cluster.get("pod", name)) > restarts(pod), "the operator to start again")


def test_a_schedule_keeps_the_best_model_which_is_recorded_and_served(cluster, namespace, tmp_path):
    for claim in ("lake", "models"):
        namespace.make_claim(claim, "ReadWriteMany")
    lake, models = (namespace.path(f"pvc://{claim}/parcels") for claim in ("lake", "models"))
    write_parcels = runpy.run_path(str(ROOT / "examples/data/write_parcels.py"))["write"]
    day = datetime.now(UTC).date() - timedelta(45)
    (damaged := lake / f"date={day - timedelta(1)}/parcels.csv").parent.mkdir(parents=True)
    damaged.write_bytes(b'\0"outside every window')

    names, statuses = [], []
    (tmp_path / "mlflow").mkdir()
    with mlflow_server(tmp_path / "mlflow") as mlflow, reached_by_pods(cluster, mlflow.port) as uri:
        schedule = yaml.safe_load((ROOT / "examples/nightly.yaml").read_text())
        schedule["spec"]["suspend"] = True
        schedule["spec"]["jobTemplate"]["spec"]["tracking"]["mlflow"]["uri"] = uri
        namespace.apply(schedule)
        last_run = json.dumps({"status": {"lastScheduleTime": f"{day}T02:00:00Z"}})
        namespace.kubectl("patch", "xgbcron/parcels", "--subresource=status", "--type=merge", "-p", last_run)

        for night, stories in enumerate(STORIES):
            first = day
            for days, story in stories:
                write_parcels(lake, day, days, story)
                day += timedelta(days)
            due = {"schedule": f"0 2 {day.day} {day.month} *", "suspend": False}
            namespace.patch("xgbcron", "parcels", {"spec": due})
            names.append(name := f"parcels-{day:%Y%m%d}-0200")
            until(lambda name=name: namespace.get("xgbjob", name), f"the job {name}")
            if night == 1:
                kill_operator(cluster)
            statuses.append(status := namespace.wait_phase(name, "Succeeded"))
            window = {"column": "date", "start": f"{first}T00:00:00Z", "end": f"{day}T00:00:00Z"}
            assert (status["windows"], sum(status["rows"].values())) == ([window], 14 * 200)
            champion = statuses[0 if night < 2 else 2]
            pointer = json.loads((models / "current/current.json").read_text())
            assert pointer["sha256"] == champion["model"]["sha256"]
            assert mlflow.champion("parcels")["run_id"] == champion["tracking"]["runId"]

        runs = mlflow.runs("parcels")

    assert [run["run_id"] for run in runs] == [status["tracking"]["runId"] for status in statuses]
    assert [(run["tags"]["xgbjob.name"], run["status"]) for run in runs] == [(n, "FINISHED") for n in names]
    promotions = [status["promotion"] for status in statuses]
    assert [each["verdict"] for each in promotions] == ["Promoted", "Kept", "Promoted"]
    assert "championScore" not in promotions[0]
    assert [each["challengerScore"] > each["championScore"] for each in promotions[1:]] == [False, True]
    assert faults.names(namespace.list("xgbjob")) == set(names)

    rows = [
        {"ordered": str(day), "carrier": "Arrow", "km": 420, "kg": 2.5},
        {"ordered": str(day), "carrier": "Arrow", "km": 420, "kg": -999},
        {"ordered": str(first), "carrier": "Zebra", "km": 420, "kg": 2.5},
    ]
    pd.DataFrame(rows).to_csv(lake.parent / "new.csv", index=False)
    spec = {
        "data": {"test": "pvc://lake/new.csv"},
        "predict": {"model": "pvc://models/parcels/current"},
        "output": "pvc://models/scores",
    }
    namespace.apply(faults.small("scores") | {"spec": spec})
    with model_server.served(models / "current" / pointer["model"] / "mlflow", tmp_path) as server:
        answers = server.predict(rows)
    namespace.wait_phase("scores", "Succeeded")
    assert answers == pd.read_parquet(models.parent / "scores/predictions").to_dict("records")
    assert len({answer["probability"] for answer in answers}) == len(rows)

    back = xgbjob(namespace, "promote", "pvc://models/parcels/current", "1", "--json").stdout.splitlines()
    assert [json.loads(line)["job"] for line in back] == [names[0], names[2], names[0]]
    xgbjob(namespace, "download", "pvc://models/parcels/current", tmp_path / "copy")
    fetched = (tmp_path / "copy/model/model.ubj").read_bytes()
    assert hashlib.sha256(fetched).hexdigest() == statuses[0]["model"]["sha256"]
    faults.await_rollout(cluster)
