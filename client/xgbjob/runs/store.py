"""Stores runs, in a namespace or in a folder of this machine."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path

from xgbjob.errors import XgbjobError, ignoring
from xgbjob.naming import state_folder
from xgbjob_api.base import Record
from xgbjob_api.retry import Backoff
from xgbjob_api.run import XGBoostRun
from xgbjob_worker.storage import Folder

_CONFLICT_BACKOFF = Backoff(first=0.005, longest=0.05)

Change = Callable[[XGBoostRun], Record]
"""Takes a run and returns its next status."""


class ClusterRunStore:
    """Keeps each run as an XGBoostRun resource."""

    def __init__(self, namespace: str | None, context: str | None, kubeconfig: str | None) -> None:
        from xgbjob.kube import paths
        from xgbjob.kube.connection import Connection

        self._connection = Connection(namespace, context, kubeconfig)
        self.namespace: str | None = self._connection.namespace
        self.server: str | None = self._connection.server
        self._path = paths.runs(self._connection.namespace)

    def create(self, run: XGBoostRun) -> None:
        """Creates the run unless it exists.

        It looks first, so that whoever may only read runs can reopen one.
        """
        with ignoring(HTTPStatus.NOT_FOUND):
            self.read(run.metadata.name)
            return
        with ignoring(HTTPStatus.CONFLICT):
            self._connection.request("POST", self._path, run.document())

    def read(self, name: str) -> XGBoostRun:
        return _parse(self._connection.request("GET", f"{self._path}/{name}"))

    def all(self) -> list[XGBoostRun]:
        return list(map(_parse, self._connection.request("GET", self._path)["items"]))

    def change(self, name: str, change: Change) -> None:
        """Updates a run's status under an optimistic lock, trying again on a conflict."""
        for delay in _CONFLICT_BACKOFF:
            stored = self._connection.request("GET", f"{self._path}/{name}")
            stored["status"] = change(_parse(stored)).document()
            with ignoring(HTTPStatus.CONFLICT):
                self._connection.request("PUT", f"{self._path}/{name}", stored)
                return
            time.sleep(delay)

    def delete(self, name: str) -> None:
        with ignoring(HTTPStatus.NOT_FOUND):
            self._connection.request("DELETE", f"{self._path}/{name}")


class LocalRunStore:
    """Keeps each run as a JSON file. Writers hold a lock on the folder."""

    namespace = server = None

    def __init__(self) -> None:
        self._folder = state_folder("runs")

    def create(self, run: XGBoostRun) -> None:
        with self._locked():
            if not self._file(run.metadata.name).exists():
                self._write(run.replace(metadata=run.metadata.replace(creation_timestamp=datetime.now(UTC))))

    def read(self, name: str) -> XGBoostRun:
        try:
            return XGBoostRun.model_validate_json(self._file(name).read_bytes())
        except FileNotFoundError:
            raise XgbjobError(f"the run {name} has been deleted") from None

    def all(self) -> list[XGBoostRun]:
        return [self.read(file.stem) for file in self._folder.glob("*.json")]

    def change(self, name: str, change: Change) -> None:
        with self._locked():
            run = self.read(name)
            self._write(run.replace(status=change(run)))

    def delete(self, name: str) -> None:
        with self._locked():
            self._file(name).unlink(missing_ok=True)

    def _file(self, name: str) -> Path:
        return self._folder / f"{name}.json"

    def _write(self, run: XGBoostRun) -> None:
        Folder(str(self._folder)).write(self._file(run.metadata.name).name, run.model_dump_json().encode())

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def open_store(
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | None = None,
    local: bool = False,
) -> ClusterRunStore | LocalRunStore:
    return LocalRunStore() if local else ClusterRunStore(namespace, context, kubeconfig)


def _parse(document: object) -> XGBoostRun:
    return XGBoostRun.model_validate(document, extra="ignore")
