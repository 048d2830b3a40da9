"""Records `fixtures/resources/` with release 0.1.0, on the running local cluster:

hack/cluster run .venv/newest/bin/python -m tests.released.record_resources
"""

import json
import os
import tempfile
from pathlib import Path

from tests.cluster import faults, released
from tests.cluster.driver import Cluster, flights

TARGET = Path(__file__).parent / "fixtures/resources"


def record(namespace):
    def keep(job, name):
        resource = namespace.get("xgbjob", job)
        del resource["metadata"]["annotations"]  # kubectl's copy of the manifest.
        (TARGET / f"{name}.json").write_text(json.dumps(resource, indent=1) + "\n")

    endless = flights("endless", rounds=faults.ENDLESS, checkpoint={"everySeconds": 1})
    namespace.apply(endless, flights("short", rounds=20), released.doubtful_jobs()[0])
    namespace.wait_phase("short", "Succeeded")
    keep("short", "succeeded")
    namespace.wait_phase("unaligned", "Suspended")
    keep("unaligned", "unaligned")
    namespace.kubectl("delete", "pod", faults.wait_working(namespace, "endless")["workers"][1]["pod"])
    faults.wait_working(namespace, "endless", restarts=1)
    namespace.wait("endless", lambda status: "checkpoint" in status)
    keep("endless", "running")


if __name__ == "__main__":
    TARGET.mkdir(parents=True, exist_ok=True)
    cluster = Cluster(Path(os.environ["XGBJOB_TEST_KUBECONFIG"]))
    with tempfile.TemporaryDirectory() as folder, released.installed(cluster, Path(folder)):
        namespace = cluster.new_namespace()
        try:
            record(namespace)
        finally:
            namespace.delete()
