"""`Run`, and the stack of runs that are open in this process."""

import hashlib
import json
import threading
from typing import Any, Self

from xgbjob.errors import XgbjobError
from xgbjob.naming import slug
from xgbjob.runs.recording import Recorder, in_call, within_limits
from xgbjob.runs.store import open_store
from xgbjob_api.job import Metadata
from xgbjob_api.run import RUN_LABEL, Logbook, RunSpec, Summary, XGBoostRun
from xgbjob_worker.calls import current

_open: list[tuple[threading.Thread, "Run"]] = []
_closing = threading.Lock()


class Run(Recorder):
    """Creates or reopens a run. Jobs and calls that are submitted inside its `with` block add to it."""

    def __init__(
        self,
        experiment: str,
        name: str,
        *,
        namespace: str | None = None,
        context: str | None = None,
        kubeconfig: str | None = None,
        local: bool = False,
    ) -> None:
        if current.call:
            raise XgbjobError(
                "a remote function cannot open a run: load_run() gives it the one that it is in"
            )
        spec = RunSpec(experiment=experiment, name=name)
        self.experiment, self.name = experiment, name
        digest = hashlib.sha256(json.dumps([experiment, name]).encode()).hexdigest()
        self.resource_name = f"{slug(f'{experiment}-{name}', 'run')}-{digest[:10]}"
        self._store = open_store(namespace, context, kubeconfig, local)
        self._store.create(XGBoostRun(metadata=Metadata(name=self.resource_name), spec=spec))

    def __enter__(self) -> Self:
        _open.append((threading.current_thread(), self))
        return self

    def __exit__(self, *_: object) -> None:
        entry = (threading.current_thread(), self)
        with _closing:
            del _open[max(index for index, each in enumerate(_open) if each == entry)]

    def summary(self) -> dict[str, Summary]:
        """Returns each metric's count, min, max, avg, stddev and last, over all that has been recorded."""
        return self._store.read(self.resource_name).status.metrics

    def parameters(self) -> dict[str, Any]:
        return self._store.read(self.resource_name).status.parameters

    def delete(self) -> None:
        """Deletes the run, and none of its jobs."""
        self._store.delete(self.resource_name)

    def record(self, logged: Logbook, *, jobs: int = 0) -> None:
        self._store.change(
            self.resource_name,
            lambda run: within_limits(run.status.add(logged).replace(jobs=run.status.jobs + jobs)),
        )

    def label(self, server: str, namespace: str) -> dict[str, str]:
        """Returns the label that puts a job in this run.

        Raises for a job elsewhere, since the operator adds to no run outside the job's own namespace.
        """
        if (self._store.server, self._store.namespace) != (server, namespace):
            where = f"in the namespace {self._store.namespace} of {self._store.server}"
            raise XgbjobError(
                f"the open run {self.experiment}/{self.name} is {where if self._store.server else 'local'}, "
                f"and the job would be in {namespace} of {server}: give both the same namespace and context"
            )
        return {RUN_LABEL: self.resource_name}


def open_run() -> Run | None:
    """Returns the innermost open run of this thread, or else of the main one."""
    latest = dict(_open)
    return latest.get(threading.current_thread()) or latest.get(threading.main_thread())


def load_run() -> Recorder:
    """Returns the current run: in a remote function, the one that was open at `submit`."""
    if current.call:
        return in_call()
    if run := open_run():
        return run
    raise XgbjobError("no run is open: call this inside `with Run(experiment, name)`")
