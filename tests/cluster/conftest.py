"""The cluster tier's cluster: a throwaway one, or that of XGBJOB_TEST_KUBECONFIG. Never the ambient one.

A cluster that is named must already run the chart, as the release `xgbjob` in `xgbjob-system`.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.cluster.driver import ROOT, Client, Cluster, run

HACK = ROOT / "hack"


@pytest.fixture(scope="session")
def tools():
    """kubectl and helm on the PATH."""
    folder = run(HACK / "install", "tools").stdout.strip()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}/bin", prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def node_tools(tools):
    """Prometheus and promtool too, which come with the node."""
    if shutil.which("promtool") is None:
        require_node()
        run(HACK / "install", "node")


@pytest.fixture(scope="session")
def cluster(tools):
    if kubeconfig := os.environ.get("XGBJOB_TEST_KUBECONFIG"):
        cluster = Cluster(Path(kubeconfig).resolve())
        if (cluster.kubeconfig.parent / "volumes").exists():
            cluster.control("volumes")
        yield cluster
        return
    require_node()
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="xgbjob-")) / "kubeconfig")
    try:
        run(HACK / "cluster", "up", env=cluster.env)
        cluster.control("deploy")
        yield cluster
    finally:
        run(HACK / "cluster", "down", env=cluster.env)


@pytest.fixture
def namespace(cluster):
    """A fresh namespace that enforces the `restricted` Pod Security level."""
    namespace = cluster.new_namespace()
    yield namespace
    namespace.delete()


@pytest.fixture
def session(namespace, tmp_path, monkeypatch):
    """The namespace, as that of the current context."""
    config = yaml.safe_load(namespace.kubectl("config", "view", "--minify", "--flatten"))
    config["contexts"][0]["context"]["namespace"] = namespace.name
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    return namespace


def require_node():
    if (verdict := run(HACK / "cluster", "check", check=False)).returncode:
        pytest.skip(f"{verdict.stderr.strip()}; or name a cluster in XGBJOB_TEST_KUBECONFIG")


def pytest_collection_modifyitems(items):
    """The time limit covers a test's own steps, not the first one's wait for the images to be built."""
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.timeout(900, func_only=True))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call":
        for client in item.funcargs.values():
            if isinstance(client, Client):
                report.sections.append((f"namespace {client.name}", client.dump()))
    return report
