"""A search on the cluster: faults change neither its trials nor its model, which `best.yaml` trains again."""

import pyarrow.parquet
import yaml

from tests.cluster import faults
from tests.cluster.driver import flights
from tests.cluster.faults import wait_working

TRIALS, ROUNDS = 12, 10


def search(name, **spec):
    space = {"eta": {"min": 0.05, "max": 1, "log": True}, "subsample": {"min": 0.5, "max": 1}}
    return flights(name, rounds=ROUNDS, tune={"trials": TRIALS, "space": space}, **spec)


def trials(namespace, status):
    table = pyarrow.parquet.read_table(namespace.path(status["output"]) / "trials.parquet")
    return table.drop_columns("seconds").to_pylist()


def test_no_loss_changes_a_search_and_best_yaml_trains_its_model(namespace):
    # The brake holds every trial from its second round, and after each loss most of them are still to come.
    brake = faults.brake(namespace, job := search("broken", runPolicy={"backoffLimit": 0}), 1)
    namespace.apply(job, search("unbroken"))
    first = namespace.wait("broken", lambda status: status.get("tuning", {}).get("done"), "a trial's end")

    namespace.kubectl("delete", "pod", first["workers"][1]["pod"], "--force", "--wait=false")
    status = wait_working(namespace, "broken", restarts=1)
    namespace.kubectl("delete", "pod", status["tracker"]["pod"], "--wait=false")
    resumed = wait_working(namespace, "broken", restarts=2)
    assert resumed["tuning"]["done"] >= status["tuning"]["done"] >= first["tuning"]["done"]
    brake.release()

    broken, unbroken = (namespace.wait_phase(name, "Succeeded") for name in ("broken", "unbroken"))
    assert (broken["restarts"], unbroken["restarts"]) == (2, 0)
    assert broken["tuning"] == unbroken["tuning"]
    assert trials(namespace, broken) == trials(namespace, unbroken)
    assert len(trials(namespace, broken)) == TRIALS
    assert broken["model"]["sha256"] == unbroken["model"]["sha256"]
    header, line = namespace.kubectl("get", "xgbjob", "broken").splitlines()
    assert line[header.index("TRIALS") :].split()[0] == f"{TRIALS}/{TRIALS}"

    best = namespace.path(broken["output"]) / "best.yaml"
    assert "tune" not in yaml.safe_load(best.read_text())["spec"]
    namespace.kubectl("apply", "-f", best)
    assert namespace.wait_phase("broken-best", "Succeeded")["model"]["sha256"] == broken["model"]["sha256"]
