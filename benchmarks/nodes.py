"""What each fault of a node costs: `hack/cluster run python -m benchmarks.nodes`, after `deploy`.

All timeouts are the defaults, ours and Kubernetes'. Each job has two workers, few rows, and rounds that are
slowed to a tenth of a second. A pause is the longest time between two rounds of a worker that survives.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks.eviction import HOOK
from tests.cluster import driver, faults, nodes

SLOWED = HOOK.replace("os.write(", "time.sleep(0.1); os.write(")


class Run:
    """A job that never ends, and its worker on node-2."""

    def __init__(self, namespace: driver.Namespace, name: str, **spec: Any) -> None:
        self._namespace, self._name = namespace, name
        job = nodes.sampled(name, **spec)
        job["spec"]["train"]["rounds"] = faults.ENDLESS
        (faults.hook_folder(namespace, job) / "sitecustomize.py").write_text(SLOWED)
        namespace.apply(job)
        self._status = faults.wait_working(namespace, name)
        _, *workers = nodes.placement(namespace, self._status).items()
        self._survivor = next(pod for pod, node in workers if node == "node-2")

    def wait(self, reason: str) -> float:
        nodes.wait_reason(self._namespace, self._name, reason)
        return time.monotonic()

    def recovered(self) -> float:
        self._status = nodes.wait_recovered(self._namespace, self._name, self._status)
        return time.monotonic()

    def pause(self, since: float) -> float:
        """Pods share this machine's monotonic clock."""
        now = time.monotonic()

        def ends() -> list[float]:
            log = self._namespace.kubectl("logs", self._survivor)
            found = [float(end) for end in re.findall(r"ended \d+ at ([\d.]+)", log)]
            return found if found[-1] > now else []

        return float(max(later - end for end, later in pairwise(driver.until(ends)) if later > since))


@contextlib.contextmanager
def fresh(cluster: driver.Cluster) -> Iterator[driver.Namespace]:
    namespace = cluster.new_namespace()
    try:
        yield namespace
    finally:
        namespace.delete()
        driver.until(lambda: not namespace.list("pods"), "its pods to go")


def show(case: str, run: Run, fault: float, over: float) -> None:
    print(f"{case:<52} pause {run.pause(fault):5.1f} s, over after {over - fault:5.1f} s", flush=True)


def drain(spot: nodes.SpotNodes, namespace: driver.Namespace) -> None:
    run, fault = Run(namespace, "drained", template=nodes.spread()), time.monotonic()
    with ThreadPoolExecutor() as pool:
        recovered = pool.submit(run.recovered)
        spot.drain("node-3")
    show("a worker's node is drained", run, fault, recovered.result())
    namespace.kubectl("uncordon", "node-3")


def cut(spot: nodes.SpotNodes, namespace: driver.Namespace) -> None:
    """The third worker decides which side moves, so that the one that is watched stays."""
    template = nodes.spread()
    template["spec"]["affinity"] = nodes.on_spot(prefer="node-2")["spec"]["affinity"]
    run = Run(namespace, "cut", workers=3, template=template)
    spot.cut("node-2", "node-3")
    show("two nodes are cut off from each other", run, time.monotonic(), run.recovered())
    spot.mend("node-3")


def death(spot: nodes.SpotNodes, namespace: driver.Namespace) -> None:
    halved = Run(namespace, "halved", template=nodes.spread())
    on_disk = nodes.tracker_on_disk(namespace, "node-3")
    held = Run(namespace, "held", template=nodes.on_spot(prefer="node-2"), **on_disk)
    fault = time.monotonic()
    spot.kill("node-3")
    show("a worker's node dies", halved, fault, halved.recovered())
    named = held.wait("FailedAttachVolume")
    spot.put_out_of_service("node-3")
    show("the tracker's node dies, and is put out of service", held, fault, over := held.recovered())
    print(f"    status names the disk after {named - fault:.1f} s; over {over - named:.1f} s after the taint")

    namespace.kubectl("taint", "node", "node-3", "node.kubernetes.io/out-of-service-")
    back = time.monotonic()
    spot.add("node-3")
    show("that node comes back", halved, back, time.monotonic())


def addition(spot: nodes.SpotNodes, namespace: driver.Namespace) -> None:
    run = Run(namespace, "waiting", template=nodes.on_spot(gpus=2))
    spot.drain("node-3")
    spot.remove("node-3")
    run.wait("Unschedulable")
    spot.add("node-3")
    ready = time.monotonic()
    print(f"a node is added for a job that waits: over {run.recovered() - ready:.1f} s after it is ready")


def main() -> None:
    cluster = driver.Cluster(Path(os.environ["XGBJOB_TEST_KUBECONFIG"]))
    cluster.control("volumes")
    with nodes.SpotNodes(cluster) as spot:
        spot.add(*nodes.NAMES)
        for case in (drain, cut, death, addition):
            with fresh(cluster) as namespace:
                case(spot, namespace)


if __name__ == "__main__":
    main()
