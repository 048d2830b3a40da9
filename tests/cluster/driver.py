"""Drives a cluster as a user does, with kubectl and helm.

Only jobs are read without them: tests poll those all the time, and kubectl takes 0.1 s of CPU to start.
"""

import base64
import contextlib
import functools
import json
import os
import re
import subprocess
import time
import uuid
from pathlib import Path
from urllib.request import urlopen

import pytest
import yaml

from xgbjob.kube.connection import Connection

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/xgboost-operator"
RELEASE, OPERATOR_NAMESPACE = "xgbjob", "xgbjob-system"
OPERATOR = "xgbjob-operator"
"""The name of the Deployment, the Service and the Lease."""
TIMEOUT = 300


def run(*command, stdin=None, check=True, env=None):
    """The command's result. With `check`, a failure raises with its output."""
    result = subprocess.run(list(map(str, command)), input=stdin, env=env, capture_output=True, text=True)
    if check and result.returncode:
        raise AssertionError(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result


def until(condition, what="the condition", timeout=TIMEOUT):
    """Polls until `condition()` is truthy, and returns that value. A costly one is asked less often."""
    deadline = time.monotonic() + timeout
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        assert asked < deadline, f"waited {timeout} s for {what}"
        time.sleep(min(0.2 + 4 * (time.monotonic() - asked), 1))


def flights(name="flights", *, rounds=None, **spec):
    """examples/flights.yaml, with `spec` replacing its top-level fields. Its data is in the worker image."""
    job = yaml.safe_load((ROOT / "examples/flights.yaml").read_text())
    job["metadata"]["name"] = name
    if rounds:
        job["spec"]["train"]["rounds"] = rounds
    job["spec"] |= spec
    return job


class Client:
    def __init__(self, kubeconfig, namespace):
        self.kubeconfig = Path(kubeconfig)
        self.name = namespace
        self.env = os.environ | {"KUBECONFIG": str(kubeconfig), "CLUSTER_STATE": str(self.kubeconfig.parent)}

    def attempt(self, *arguments, stdin=None):
        """kubectl's result, whether it succeeds or not."""
        return run("kubectl", "-n", self.name, *arguments, stdin=stdin, check=False, env=self.env)

    def kubectl(self, *arguments, stdin=None):
        return run("kubectl", "-n", self.name, *arguments, stdin=stdin, env=self.env).stdout

    def helm(self, *arguments):
        return run("helm", "-n", self.name, *arguments, env=self.env).stdout

    def apply(self, *documents):
        self.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(documents))

    def patch(self, kind, name, changes):
        self.kubectl("patch", kind, name, "--type", "merge", "-p", json.dumps(changes))

    def get(self, kind, name):
        """The object, or None."""
        return json.loads(self.kubectl("get", kind, name, "--ignore-not-found", "-o", "json") or "null")

    def list(self, kind, selector=""):
        return json.loads(self.kubectl("get", kind, "-l", selector, "-o", "json"))["items"]

    def dump(self):
        """What someone would look at first after a failure."""
        views = [("get", "xgbjob", "-o", "yaml"), ("get", "pods,pvc,services", "-o", "wide"), ("events",)]
        pods = self.attempt("get", "pods", "-o", "name").stdout.split()
        views += [("logs", pod, "--all-containers", "--tail", "60") for pod in pods]
        return "\n".join(f"$ kubectl {' '.join(view)}\n{self.attempt(*view).stdout}" for view in views)


class Cluster(Client):
    """The whole cluster. Its commands act in the operator's namespace."""

    def __init__(self, kubeconfig):
        super().__init__(kubeconfig, OPERATOR_NAMESPACE)

    def control(self, *arguments):
        """Runs hack/cluster, as in `control("restart-api", 5)`."""
        if not (self.kubeconfig.parent / "ports").exists():
            pytest.skip("only a cluster from hack/cluster can be controlled")
        return run(ROOT / "hack/cluster", *arguments, env=self.env).stdout

    def new_namespace(self):
        namespace = Namespace(self.kubeconfig, f"test-{uuid.uuid4().hex[:8]}")
        metadata = {"name": namespace.name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        until(lambda: namespace.get("serviceaccount", "default"), "the default service account")
        return namespace

    def leader(self):
        """The name of the operator's pod that holds the Lease, if any."""
        return (self.get("lease", OPERATOR) or {}).get("spec", {}).get("holderIdentity")

    def metrics(self, pod=None):
        """The /metrics page of one of the operator's pods; by default the leader's."""
        with (
            self.forward(pod or until(self.leader, "a leader")) as address,
            urlopen(f"http://{address}/metrics", timeout=TIMEOUT) as page,
        ):
            return page.read().decode()

    @contextlib.contextmanager
    def forward(self, pod, host="127.0.0.1"):
        """The address at which `kubectl port-forward` serves the port of one of the operator's pods."""
        command = ["kubectl", "-n", self.name, "port-forward", "--address", host, pod, ":8080"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=self.env, text=True) as process:
            try:
                if not (forwarding := re.match(r"Forwarding from (\S+)", process.stdout.readline())):
                    raise ConnectionError(f"cannot forward a port to {pod}")
                yield forwarding[1]
            finally:
                process.kill()

    def token(self, reference):
        """The item of a Secret that a ServiceMonitor refers to."""
        item = until(lambda: self.get("secret", reference["name"]).get("data", {}).get(reference["key"]))
        return base64.b64decode(item).decode()


class Namespace(Client):
    def as_user(self, folder, role=None):
        """The namespace as its default service account sees it, once that is bound to the ClusterRole."""
        if role:
            subject = f"--serviceaccount={self.name}:default"
            self.kubectl("create", "rolebinding", role, f"--clusterrole={role}", subject)
        config = yaml.safe_load(self.kubectl("config", "view", "--raw", "--flatten", "--minify"))
        config["users"][0]["user"] = {"token": self.kubectl("create", "token", "default").strip()}
        (path := folder / f"{self.name}.kubeconfig").write_text(yaml.safe_dump(config))
        return Namespace(path, self.name)

    @functools.cached_property
    def _connection(self):
        return Connection(self.name, None, str(self.kubeconfig))

    def job(self, name):
        path = f"/apis/xgbjob.dev/v1alpha1/namespaces/{self.name}/xgboostjobs/{name}"
        return self._connection.request("GET", path)

    def status(self, job):
        return self.job(job).get("status", {})

    def wait(self, job, condition, what="the condition", timeout=TIMEOUT):
        """The job's first status that meets `condition`. A job that ends without one fails at once."""

        def met():
            status = self.status(job)
            if status and condition(status):
                return status
            assert status.get("phase") not in ("Succeeded", "Failed"), f"{job} ended before {what}: {status}"
            return None

        return until(met, f"{job}: {what}", timeout)

    def wait_phase(self, job, phase):
        return self.wait(job, lambda status: status.get("phase") == phase, phase)

    def wait_round(self, job, at_least=1):
        def reached(status):
            return status.get("phase") == "Running" and status.get("progress", {}).get("round", 0) >= at_least

        return self.wait(job, reached, f"round {at_least}")

    def pods(self, job, role=None):
        uid = self.job(job)["metadata"]["uid"]
        return self.list("pods", f"xgbjob.dev/uid={uid}" + (f",xgbjob.dev/role={role}" if role else ""))

    def make_claim(self, name, access_mode="ReadWriteOnce"):
        spec = {"accessModes": [access_mode], "resources": {"requests": {"storage": "1Gi"}}}
        self.apply(
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}
        )

    def path(self, location):
        """Where `pvc://CLAIM/path` is on this machine, to read or to write."""
        claim, _, inside = location.removeprefix("pvc://").partition("/")
        if not (self.kubeconfig.parent / "volumes").exists():
            pytest.skip("only the volumes of a cluster from hack/cluster are folders on this machine")
        volume = until(lambda: self.get("pvc", claim)["spec"].get("volumeName"), f"claim {claim} to bind")
        return self.kubeconfig.parent / "volumes" / volume / inside

    def delete(self):
        """Frees the node at once for the next test; the namespace itself goes in the background."""
        self.attempt("delete", "xgbjob", "--all", "--wait=false")
        self.attempt("delete", "namespace", self.name, "--wait=false")
        self.attempt("delete", "pods", "--all", "--grace-period=1", "--wait=false")
