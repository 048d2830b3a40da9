"""What a job waits for on a cluster: `hack/cluster run python -m benchmarks.cluster`, after `deploy`.

Status is followed by a watch, and the end of the last round is taken from the container runtime's
timestamp on its log line, by the same clock.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from tests.cluster import driver

Document = dict[str, Any]


class Run:
    """A job, and when its statuses arrived."""

    def __init__(self, namespace: driver.Namespace, job: Document, watch: Iterator[Document]) -> None:
        self._namespace, self._watch, self.name = namespace, watch, job["metadata"]["name"]
        self.applied = time.time()
        namespace.apply(job)

    def wait(self, condition: Callable[[Document], bool]) -> float:
        for job in self._watch:
            self.status = job.get("status", {})
            if job["metadata"]["name"] == self.name and self.status:
                assert self.status["phase"] != "Failed", self.status["message"]
                if condition(self.status):
                    return time.time()
        raise RuntimeError("the watch has ended")

    def first_round(self) -> float:
        return self.wait(lambda status: status.get("progress", {}).get("round", 0) > 0)

    def success(self) -> float:
        if self.status["phase"] == "Succeeded":
            return time.time()
        return self.wait(lambda status: status["phase"] == "Succeeded")

    def logged(self, round: int) -> float:
        log = self._namespace.kubectl("logs", "--timestamps", self.status["workers"][0]["pod"])
        line = next(line for line in log.splitlines() if f"Round {round} of" in line)
        return datetime.fromisoformat(line.split()[0]).timestamp()

    def remove(self) -> None:
        self._namespace.kubectl("delete", "xgbjob", self.name, "--cascade=foreground")


@contextlib.contextmanager
def watching(namespace: driver.Namespace) -> Iterator[Iterator[Document]]:
    path = f"/apis/xgbjob.dev/v1alpha1/namespaces/{namespace.name}/xgboostjobs?watch=true"
    command = ["kubectl", "get", "--raw", path]
    with subprocess.Popen(command, env=namespace.env, stdout=subprocess.PIPE) as watch:
        try:
            yield (json.loads(line)["object"] for line in watch.stdout or ())
        finally:
            watch.terminate()


def latencies(namespace: driver.Namespace, watch: Iterator[Document], name: str) -> tuple[float, float]:
    run = Run(namespace, driver.flights(name, rounds=100), watch)
    began, ended = run.first_round(), run.success()
    last_round = run.logged(100)
    run.remove()
    return began - run.applied, ended - last_round


def show(what: str, seconds: list[float]) -> None:
    print(f"{what:<44} median {statistics.median(seconds):5.2f} s of", *(f"{each:.2f}" for each in seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = range(parser.parse_args().repeats)
    namespace = driver.Cluster(Path(os.environ["XGBJOB_TEST_KUBECONFIG"])).new_namespace()
    with contextlib.ExitStack() as stack:
        stack.callback(namespace.delete)
        watch = stack.enter_context(watching(namespace))
        starts, ends = zip(*(latencies(namespace, watch, f"small-{n}") for n in repeats), strict=True)
    show("kubectl apply to round 1", list(starts))
    show("last round to Succeeded", list(ends))


if __name__ == "__main__":
    main()
