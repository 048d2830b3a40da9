"""Runs function calls as local jobs, with the same tracker and ranks as on a cluster.

Each has a folder, so that other processes can reattach. The process that runs the job holds a lock on it.
"""

import contextlib
import fcntl
import json
import os
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path

from xgbjob.errors import ManifestError, XgbjobError
from xgbjob.local.config import JobConfig, RunOptions
from xgbjob.local.node import LocalNode
from xgbjob.local.runner import Runner
from xgbjob.manifest import Manifest
from xgbjob.naming import state_folder
from xgbjob.runs.run import Run
from xgbjob_api.job import XGBoostJob
from xgbjob_api.locations import is_remote, split_claim
from xgbjob_api.protocol.report import CallResult
from xgbjob_api.run import Logbook
from xgbjob_worker.storage import Folder

_JOB, _RESULT, _LOG = "job.json", "answer.json", "log"


class LocalFunctionJob:
    """A `FunctionJob` on this machine, which this process or another one runs."""

    def __init__(self, job: XGBoostJob, run: Run | None = None) -> None:
        self.resource = job
        self._run = run
        self._folder = state_folder("calls") / job.metadata.name
        self._working_folder = Path.cwd()
        self._lock: int | None = None
        self._runner: Runner | None = None
        self._stopped = False

    def start(self) -> None:
        self._folder.mkdir(parents=True, mode=0o700)
        self._lock = os.open(self._folder, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._store(_JOB, self.resource)

    def follow(self) -> bool:
        if self._lock is None:
            return self._await_other_process()
        try:
            self._run_job()
        finally:
            if self._stopped:
                shutil.rmtree(self._folder, ignore_errors=True)
            os.close(self._lock)
        return not self._stopped

    def stop(self) -> bool:
        self._stopped = self._lock is not None
        if self._runner:
            self._runner.suspend()
        return self._stopped

    def result(self) -> tuple[str | None, str | None]:
        result = CallResult.model_validate_json((self._folder / _RESULT).read_bytes())
        return result.payload, result.traceback

    def logs(self) -> Iterator[str]:
        with contextlib.suppress(FileNotFoundError):
            yield from (self._folder / _LOG).read_text(encoding="utf-8").splitlines()

    def _run_job(self) -> None:
        """Runs the job to its end, and stores its result and then its final status."""
        with LocalNode(lean=False) as node:
            manifest = Manifest(self.resource, self._working_folder)
            config = JobConfig(manifest, RunOptions(checkpoint_dir=str(node.scratch / "home")), node)
            self._runner = runner = Runner(node, config, log=self._log)
            if self._stopped:
                return
            for status in runner.statuses():
                self.resource = self.resource.replace(status=status)
        if not self._stopped:
            result = runner.report and runner.report.answer
            if result:
                self._store(_RESULT, result)
            self._record_in_run(result.logbook if result else Logbook())
            self._store(_JOB, self.resource)

    def _record_in_run(self, logged: Logbook) -> None:
        """Adds what the call logged to its run. As on a cluster, a failure to do so is only a warning."""
        try:
            if self._run:
                self._run.record(logged, jobs=1)
        except (XgbjobError, ValueError) as error:
            warnings.warn(f"{self._folder.name} was not recorded in {self._run}: {error}", stacklevel=1)

    def _log(self, replica: str, line: str) -> None:
        with contextlib.suppress(FileNotFoundError), (self._folder / _LOG).open("a", encoding="utf-8") as log:
            log.write(f"[{replica}] {line}\n")

    def _store(self, name: str, record: XGBoostJob | CallResult) -> None:
        Folder(str(self._folder)).write(name, record.model_dump_json(exclude_none=True).encode())

    def _await_other_process(self) -> bool:
        """Waits for the lock of the process that runs the job. False if the job was cancelled."""
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(os.close, lock := os.open(self._folder, os.O_RDONLY))
                fcntl.flock(lock, fcntl.LOCK_SH)
                self.resource = _read(self._folder / _JOB)
        except FileNotFoundError:
            return False
        if not self.resource.status.phase.finished:
            raise XgbjobError(
                f"{self._folder.name} was a local call, and ended with the process that made it"
            )
        return True


class LocalBackend:
    """Makes and finds the function jobs of this machine."""

    def admit(self, template: XGBoostJob) -> XGBoostJob:
        """Makes a relative storage folder absolute, since another process would look for it elsewhere."""
        function = template.spec.function
        if function is None or function.storage is None or is_remote(function.storage):
            return template
        if split_claim(function.storage):
            raise ManifestError("storage: a local call has no claims: name a folder")
        function = function.replace(storage=str(Path(function.storage).expanduser().absolute()))
        return template.replace(spec=template.spec.replace(function=function))

    def prepare(self, job: XGBoostJob, run: Run | None) -> LocalFunctionJob:
        return LocalFunctionJob(job, run)

    def get(self, name: str) -> LocalFunctionJob:
        try:
            return LocalFunctionJob(_read(state_folder("calls") / name / _JOB))
        except FileNotFoundError:
            raise XgbjobError(f"there is no local call {name} in {state_folder('calls')}") from None

    def all(self) -> list[LocalFunctionJob]:
        calls = []
        for file in state_folder("calls").glob(f"*/{_JOB}"):
            with contextlib.suppress(FileNotFoundError):  # It has just been cancelled.
                calls.append(LocalFunctionJob(_read(file)))
        return calls


def _read(file: Path) -> XGBoostJob:
    return XGBoostJob.stored(json.loads(file.read_bytes()))
