"""From `kubectl apply` to a model on a volume, and what is left afterwards."""

import hashlib

import pandas as pd
import pytest
import xgboost

from tests.cluster import faults
from tests.cluster.driver import ROOT, flights, until

LONG_NAME = f"2013.{'flights-from-new-york.' * 11}"[:252] + "x"


def write_halves(folder):
    """The example's rows, split here so that the test knows the validation rows."""
    rows = pd.read_csv(ROOT / "examples/data/flights.csv.gz").dropna(subset="arr_delay")
    held_out = rows.sample(frac=0.2, random_state=0).index
    rows.drop(held_out).to_csv(folder / "train.csv", index=False)
    rows.loc[held_out].to_csv(folder / "validation.csv", index=False)
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    return [
        xgboost.DMatrix(part.drop(columns="arr_delay"), part.arr_delay > 15, enable_categorical=True)
        for part in (rows.drop(held_out), rows.loc[held_out])
    ]


def log_loss(booster, rows):
    booster.set_param({"eval_metric": "logloss"})
    return float(booster.eval(rows).rpartition(":")[2])


def shown_round(namespace, job):
    header, line = namespace.kubectl("get", "xgbjob", job).splitlines()
    return int(line[header.index("ROUND") :].split()[0].partition("/")[0])


@pytest.mark.exclusive
def test_flights_train_on_a_claim_while_the_operator_is_killed(cluster, namespace):
    namespace.make_claim("rows")
    train, validation = write_halves(namespace.path("pvc://rows"))
    job = flights()
    del job["spec"]["data"]["split"]
    job["spec"]["data"] |= {"train": "pvc://rows/train.csv", "validation": "pvc://rows/validation.csv"}
    brake = faults.brake(namespace, job, job["spec"]["train"]["rounds"] // 2)
    namespace.apply(job)

    namespace.wait_round("flights")
    first, pods = shown_round(namespace, "flights"), namespace.pods("flights")
    faults.send_signal(cluster, cluster.get("pod", cluster.leader()), "SIGKILL")
    brake.release()
    status = namespace.wait_phase("flights", "Succeeded")
    namespace.kubectl("wait", "xgbjob/flights", "--for=condition=Succeeded", "--timeout=10s")
    assert 0 < first < shown_round(namespace, "flights") == job["spec"]["train"]["rounds"]
    assert status["restarts"] == 0
    assert {status["tracker"]["pod"], *(rank["pod"] for rank in status["workers"])} == faults.names(pods)

    model = namespace.path(status["model"]["uri"])
    assert hashlib.sha256(model.read_bytes()).hexdigest() == status["model"]["sha256"]
    reported = status["metrics"]["validation-logloss"]
    assert reported == pytest.approx(log_loss(xgboost.Booster(model_file=model), validation), rel=1e-6)
    alone = xgboost.train(
        job["spec"]["train"]["params"] | {"nthread": 1}, train, job["spec"]["train"]["rounds"]
    )
    assert reported == pytest.approx(log_loss(alone, validation), rel=0.01)

    until(lambda: not faults.holding(namespace.pods("flights")), "the pods to end")
    until(lambda: "Succeeded" in faults.event_reasons(namespace, "flights"), "the Event")
    namespace.kubectl("delete", "xgbjob", "flights")
    until(lambda: not namespace.list("pods,services,secrets,networkpolicies"), "the children to go")
    assert "deletionTimestamp" not in namespace.get("pvc", "flights-checkpoints")["metadata"]
    assert model.exists()


def test_a_job_of_any_name_finds_its_retained_claim_again(namespace):
    namespace.apply(faults.small(LONG_NAME))
    first = namespace.wait_phase(LONG_NAME, "Succeeded")
    namespace.kubectl("delete", "xgbjob", LONG_NAME)
    namespace.apply(faults.small(LONG_NAME, rounds=7, overwrite=True))
    second = namespace.wait_phase(LONG_NAME, "Succeeded")

    assert len(namespace.list("pvc")) == 1
    assert second["progress"]["round"] == 7
    assert second["model"]["sha256"] != first["model"]["sha256"]
    assert namespace.path(second["model"]["uri"]).exists()


def test_a_sidecar_keeps_no_gpu_and_a_claim_without_the_model_goes_with_its_job(cluster, namespace):
    sidecar = {
        "name": "mesh",
        "image": faults.worker_image(cluster),
        "command": ["sleep", "infinity"],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    template = faults.with_gpus(1)
    template["spec"]["containers"].append(sidecar)
    template["spec"]["terminationGracePeriodSeconds"] = 1
    namespace.make_claim("models")
    namespace.apply(faults.small("meshed", template=template, output="pvc://models/{name}"))

    status = namespace.wait_phase("meshed", "Succeeded")
    until(lambda: not faults.holding(namespace.pods("meshed")), "the sidecar to be stopped")
    assert namespace.kubectl("logs", status["workers"][0]["pod"])
    namespace.kubectl("delete", "xgbjob", "meshed")
    until(lambda: faults.names(namespace.list("pvc")) == {"models"}, "the checkpoint claim to go")
    assert namespace.path("pvc://models/meshed/model/model.ubj").exists()


def test_the_output_may_be_on_the_claim_of_the_data(namespace):
    namespace.make_claim("work")
    namespace.path("pvc://work/flights.csv.gz").write_bytes(
        (ROOT / "examples/data/flights.csv.gz").read_bytes()
    )
    job = faults.small("beside", output="pvc://work/models/{name}")
    job["spec"]["data"]["train"] = "pvc://work/flights.csv.gz"
    namespace.apply(job)
    namespace.wait_phase("beside", "Succeeded")
    assert namespace.path("pvc://work/models/beside/model/model.ubj").exists()
    mounts = namespace.pods("beside", "worker")[0]["spec"]["containers"][0]["volumeMounts"]
    assert [mount["readOnly"] for mount in mounts if mount["mountPath"].endswith("/work")] == [True]
