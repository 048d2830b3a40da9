"""The command line, the Python client and the local runner.

from xgbjob import Client

booster = Client(namespace="ml").submit("airline.yaml").wait().model()
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xgbjob.errors import ClusterError, JobFailed, ManifestError, RemoteTraceback, XgbjobError

if TYPE_CHECKING:
    from xgbjob.cluster.client import Client
    from xgbjob.cluster.job import Job
    from xgbjob.cluster.outputs import Output
    from xgbjob.functions.executor import Executor, get_future, list_futures, remote
    from xgbjob.functions.future import RemoteFuture
    from xgbjob.runs.run import Run, load_run
    from xgbjob.serving import Model, load

__all__ = [
    "Client",
    "ClusterError",
    "Executor",
    "Job",
    "JobFailed",
    "ManifestError",
    "Model",
    "Output",
    "RemoteFuture",
    "RemoteTraceback",
    "Run",
    "XgbjobError",
    "get_future",
    "list_futures",
    "load",
    "load_run",
    "remote",
]

_ON_FIRST_USE = {
    "Client": "xgbjob.cluster.client",
    "Job": "xgbjob.cluster.job",
    "Output": "xgbjob.cluster.outputs",
    "RemoteFuture": "xgbjob.functions.future",
    **dict.fromkeys(["Executor", "get_future", "list_futures", "remote"], "xgbjob.functions.executor"),
    **dict.fromkeys(["Run", "load_run"], "xgbjob.runs.run"),
    **dict.fromkeys(["Model", "load"], "xgbjob.serving"),
}
"""The module of each name that is imported lazily. The Kubernetes library is too slow for `xgbjob --help`."""


def __dir__() -> list[str]:
    """Lists the lazy names too, for completion in a notebook."""
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_ON_FIRST_USE[name]), name)
