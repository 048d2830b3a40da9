"""From release 0.1.0 to this one, with jobs under way, and with the resources that it stored."""

import json
import re
import shlex

import pytest

from tests.cluster import faults, released
from tests.cluster.driver import RELEASE, ROOT, flights, run
from tests.cluster.faults import wait_working

STORED = sorted((ROOT / "tests/released/fixtures/resources").glob("*.json"))


def upgrade_as_documented(cluster, values):
    """The images are named one by one, since this cluster has no registry."""
    section = (ROOT / "docs/operating.md").read_text().partition("## Upgrade and uninstall")[2]
    command = shlex.split(re.search("^helm upgrade .*", section, re.MULTILINE)[0])
    run("env", "-C", ROOT, *command, "-f", "-", stdin=json.dumps(values), env=cluster.env)
    faults.await_rollout(cluster)


@pytest.fixture
def todays_values(cluster, tmp_path):
    """The last release runs until the test upgrades it to these values."""
    with released.installed(cluster, tmp_path) as values:
        yield values


def resumed_at(namespace, tracker):
    """The round from which the tracker's newest generation of workers went on."""
    log = namespace.kubectl("logs", tracker["pod"])
    return int(re.findall(r"Generation \d+ starts with 2 ranks, at round (\d+)", log)[-1])


@pytest.mark.exclusive
def test_a_job_of_the_last_release_survives_an_upgrade_and_lost_pods_after_it(
    cluster, todays_values, namespace
):
    broken, unbroken = (
        flights(name, rounds=600, checkpoint={"everyRounds": 20}) for name in ("broken", "unbroken")
    )
    for job in (broken, unbroken):
        job["spec"]["train"]["params"]["max_depth"] = 2
    brake = faults.brake(namespace, broken, 20)
    namespace.apply(broken, unbroken, *(doubtful := released.doubtful_jobs()))
    before = namespace.wait("broken", lambda status: "checkpoint" in status, "a checkpoint")
    for name in faults.names(doubtful):
        namespace.wait_phase(name, "Suspended")

    upgrade_as_documented(cluster, todays_values)

    assert before["images"]["worker"] != faults.worker_image(cluster)
    namespace.kubectl("delete", "pod", before["workers"][1]["pod"], "--wait=false")
    wait_working(namespace, "broken", restarts=1)
    # Once every pod is gone, only the checkpoint has the rounds.
    namespace.kubectl("delete", "pod", *faults.names(namespace.pods("broken")), "--wait=false")
    tracker = wait_working(namespace, "broken", restarts=2)["tracker"]
    assert tracker != before["tracker"]
    assert resumed_at(namespace, tracker) >= before["checkpoint"]["round"] >= 20
    images = {pod["spec"]["containers"][0]["image"] for pod in namespace.pods("broken")}
    assert images == {before["images"]["worker"]}
    brake.release()

    for name in faults.names(doubtful):
        namespace.patch("xgbjob", name, {"spec": {"runPolicy": {"backoffLimit": 1}}})
        status = namespace.wait(name, lambda status: status["observedGeneration"] == 2, "the change")
        assert status["phase"] == "Suspended"
    assert "Succeeded" in cluster.helm("test", RELEASE)
    done, expected = (namespace.wait_phase(name, "Succeeded") for name in ("broken", "unbroken"))
    assert (done["restarts"], expected["restarts"], done["progress"]["round"]) == (2, 0, 600)
    model = namespace.path(done["model"]["uri"]).read_bytes()
    assert model == namespace.path(expected["model"]["uri"]).read_bytes()
    assert done["metrics"] == expected["metrics"]


def holds(whole, part):
    """A newer CRD may add defaults."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("path", [path for path in STORED if path.stem != "unaligned"], ids=lambda p: p.stem)
def test_the_crd_admits_a_stored_resource_whole(namespace, path):
    stored = json.loads(path.read_text())
    name, trial = stored["metadata"]["name"], ("--dry-run=server", "-o", "json")
    anew = stored | {"metadata": {"name": name}}
    created = namespace.kubectl("create", "--validate=strict", *trial, "-f", "-", stdin=json.dumps(anew))
    assert holds(json.loads(created)["spec"], stored["spec"])

    namespace.apply(flights(name, runPolicy={"suspend": True}))
    patch = json.dumps([{"op": "add", "path": "/status", "value": stored["status"]}])
    patched = namespace.kubectl(
        "patch", "xgbjob", name, "--subresource=status", "--type=json", "-p", patch, *trial
    )
    assert json.loads(patched)["status"] == stored["status"]


def test_a_job_that_only_the_last_release_admitted_cannot_be_made_anew_even_with_its_status(namespace):
    (stored,) = (json.loads(path.read_text()) for path in STORED if path.stem == "unaligned")
    anew = stored | {"metadata": {"name": "unaligned"}}
    assert "rowsAligned" in namespace.attempt("create", "-f", "-", stdin=json.dumps(anew)).stderr
    assert namespace.get("xgbjob", "unaligned") is None
