"""The real parts of `fleet.py`: a control plane without nodes, and the operator as a process beside it."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import aiohttp
import psutil
from kubernetes.aio import client, config
from prometheus_client.parser import text_string_to_metric_families

from xgbjob_operator.kube.client import Api

ROOT = Path(__file__).parents[1]
KEY = b"the key of the benchmark"


@contextlib.asynccontextmanager
async def connect(state: Path) -> AsyncIterator[Api]:
    configuration = client.Configuration()
    await config.load_kube_config(str(state / "kubeconfig"), client_configuration=configuration)
    async with contextlib.AsyncExitStack() as stack:
        api = Api(configuration, in_cluster=False)
        stack.push_async_callback(api.close)
        yield api


@contextlib.contextmanager
def control_plane() -> Iterator[Path]:
    state = Path(tempfile.mkdtemp(prefix="xgbjob-fleet-"))

    def cluster(*arguments: str | Path) -> None:
        environment = os.environ | {"CLUSTER_STATE": str(state)}
        subprocess.run(
            [ROOT / "hack/cluster", *arguments], env=environment, check=True, stdout=subprocess.PIPE
        )

    try:
        cluster("up", "--control-plane")
        cluster("run", "kubectl", "apply", "--server-side", "-f", ROOT / "crds")
        for namespace in ("fleet", "others", "yardstick"):
            cluster("run", "kubectl", "create", "namespace", namespace)
            cluster("run", "kubectl", "-n", namespace, "wait", "--for=create", "serviceaccount/default")
        (state / "key").write_bytes(KEY)
        yield state
    finally:
        cluster("down")


class Operator:
    """The operator, run as a process against the control plane."""

    def __init__(self, state: Path, identity: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        options = (
            f"--key-file={state}/key --lease=default/fleet --identity={identity} --tracker-access=direct"
        )
        options += f" --address=127.0.0.1 --port={self._port} --log-level=warning"
        environment = os.environ | {"KUBECONFIG": str(state / "kubeconfig")}
        self._process = psutil.Popen(
            [sys.executable, "-m", "xgbjob_operator.main", *options.split()], env=environment
        )

    def cpu_seconds(self) -> float:
        return float(sum(self._process.cpu_times()[:2]))

    async def peak_megabytes(self) -> float:
        await self._get("metrics")  # A scrape takes memory too.
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def kill(self) -> None:
        if self._process.poll() is None:
            self._process.kill()
            self._process.wait()

    async def is_ready(self) -> bool:
        with contextlib.suppress(aiohttp.ClientError):
            return await self._get("readyz") == "ok\n"
        return False

    async def _get(self, page: str) -> str:
        async with aiohttp.request("GET", f"http://127.0.0.1:{self._port}/{page}") as answer:
            return await answer.text()

    async def writes(self) -> float:
        """All of its writes so far, but those to its Lease."""
        lines = [line for line in (await self._get("metrics")).splitlines() if "_api_requests_total{" in line]
        samples = (s for family in text_string_to_metric_families("\n".join(lines)) for s in family.samples)
        return sum(
            s.value for s in samples if s.labels["method"] != "GET" and s.labels["resource"] != "leases"
        )
