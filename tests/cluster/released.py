"""Release 0.1.0 on the test cluster, built from this repository's history."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster import faults
from tests.cluster.driver import OPERATOR, RELEASE, ROOT, flights, run
from tests.runtime.jobs import manifest

COMMIT = "c64553735156508f38751a9dd2151da869caa603"


def doubtful_jobs():
    """Suspended jobs that the release admits, and that today's rules or workers refuse."""
    parties = [{"name": name, "data": {"train": f"{name}.csv"}} for name in ("bank", "shop")]
    parties[0]["data"]["label"] = "left"
    unaligned = {"federated": {"split": "vertical", "parties": parties}, "train": {"rounds": 5}}
    idle_field, forest = flights("idle-field"), flights("forest")
    idle_field["spec"]["data"]["labelUpper"] = "distance"
    forest["spec"]["train"]["params"]["num_parallel_tree"] = 1_000_000
    jobs = [manifest(unaligned, "unaligned"), idle_field, forest]
    return [job | {"spec": job["spec"] | {"runPolicy": {"suspend": True}}} for job in jobs]


@contextlib.contextmanager
def installed(cluster, folder):
    """Puts that release in the place of today's, and back again. Yields the values that today's had."""
    archive = run("git", "-C", ROOT, "archive", "-o", folder / "source.tar", COMMIT, check=False)
    if archive.returncode:
        advice = "use a git clone with its whole history, as after `git fetch --unshallow`"
        pytest.fail(f"release 0.1.0 is built from commit {COMMIT}: {advice}\n{archive.stderr}", pytrace=False)
    # With the modes of a checkout, the builds share all layers that have not changed since.
    run("tar", "--no-same-permissions", "-xf", folder / "source.tar", "-C", folder)

    def load(name):
        return {
            "repository": f"localhost/xgbjob-{name}",
            "tag": cluster.control("load", name, folder).strip(),
        }

    with ThreadPoolExecutor() as threads:
        operator, worker = threads.map(load, ["operator", "worker"])
    today = json.loads(cluster.helm("get", "values", RELEASE, "-o", "json"))
    try:
        faults.uninstall(cluster)
        cluster.kubectl("delete", "lease", OPERATOR)  # Or the next leader would wait for it to expire.
        values = {"image": operator, "workerImages": {"cpu": worker}, "replicas": 1}
        faults.install(cluster, folder / "charts/xgboost-operator", values)
        yield today
    finally:
        faults.install(cluster, values=today)
