"""A real Prometheus on loopback, which scrapes the operator as its ServiceMonitor says."""

import functools
import json
import math
import re
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlencode
from urllib.request import urlopen

import yaml

from tests.cluster.driver import until


class Prometheus:
    def __init__(self, address, discover):
        self.address, self.discover, self.started = address, discover, time.time()

    def ask(self, path, **query):
        with urlopen(f"http://{self.address}/api/v1/{path}?{urlencode(query)}", timeout=60) as answer:
            return json.load(answer)["data"]

    def now(self, expression):
        return self.ask("query", query=expression)["result"]

    def sees(self, expression):
        until(lambda: self.now(expression) or self.discover(), f"Prometheus to see {expression}")

    def has_had_data(self, expression):
        """Whether the expression has given a number at any time. NaN draws nothing, so it is none."""
        data = self.ask("query_range", query=expression, start=self.started, end=time.time(), step=1)
        return any(math.isfinite(float(value)) for series in data["result"] for _, value in series["values"])


def targets(cluster, monitor, reach):
    """The ServiceMonitor's targets, with the Prometheus Operator's labels. `reach` gives a pod's address.

    Debian's Prometheus is built without Kubernetes discovery, so it reads these from a file.
    """
    (endpoint,) = monitor["spec"]["endpoints"]
    selector = ",".join(map("=".join, monitor["spec"]["selector"]["matchLabels"].items()))
    for group in cluster.list("endpointslices", selector):  # A slice has the labels of its Service.
        service = group["metadata"]["labels"]["kubernetes.io/service-name"]
        for port in (port["port"] for port in group["ports"] or () if port["name"] == endpoint["port"]):
            for address in group["endpoints"] or ():
                if not address["conditions"].get("ready"):  # A tunnel ends at the first refused connection.
                    continue
                pod = address["targetRef"]["name"]
                labels = {
                    "job": service,
                    "service": service,
                    "namespace": cluster.name,
                    "pod": pod,
                    "container": "operator",
                    "endpoint": endpoint["port"],
                    "instance": f"{address['addresses'][0]}:{port}",
                }
                with suppress(ConnectionError):  # The pod has not started, or has gone.
                    yield {"targets": [reach(pod)], "labels": labels}


@contextmanager
def serving(command, log, ready):
    """Runs a server on a port of its own choice, and gives the address that it logs."""
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:

        def address():
            text = log.read_text()
            assert server.poll() is None, text
            return ready in text and re.search(r"(127\.0\.0\.1:[1-9]\d*)\s", text)

        try:
            yield until(address, f"{command[0]} to listen; see {log}")[1]
        finally:
            server.kill()


@contextmanager
def scraping(cluster, monitor, rules, folder):
    """A second scrape of the same targets has no token, and the label `job="stranger"`."""
    (endpoint,) = monitor["spec"]["endpoints"]
    discovery = {"file_sd_configs": [{"files": ["targets.json"]}]}
    scrape = discovery | {
        "job_name": "serviceMonitor",
        "honor_labels": endpoint.get("honorLabels", False),
        "authorization": {"credentials": cluster.token(endpoint["authorization"]["credentials"])},
    }
    renaming = [{"target_label": "job", "replacement": "stranger"}]
    stranger = discovery | {"job_name": "stranger", "relabel_configs": renaming}
    every = {"scrape_interval": "2s", "evaluation_interval": "2s"}
    config = folder / "prometheus.yaml"
    config.write_text(
        yaml.safe_dump({"global": every, "rule_files": [str(rules)], "scrape_configs": [scrape, stranger]})
    )
    flags = (
        f"--config.file={config}",
        f"--storage.tsdb.path={folder}/data",
        "--web.listen-address=127.0.0.1:0",
    )

    @functools.cache
    def reach(pod):
        """Not at 127.0.0.1, since who asks for localhost needs no token."""
        return tunnels.enter_context(cluster.forward(pod, "127.0.0.2"))

    def discover():
        (folder / "next").write_text(json.dumps(list(targets(cluster, monitor, reach))))
        (folder / "next").replace(folder / "targets.json")

    with (
        ExitStack() as tunnels,
        serving(["prometheus", *flags], folder / "prometheus.log", "Server is ready") as address,
    ):
        yield Prometheus(address, discover)
