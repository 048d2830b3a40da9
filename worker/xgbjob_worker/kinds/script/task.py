"""`spec.script`: lay out the code and the channels, run the user's program, and deliver its files.

The rank is the script's agent. A generation is one start of the script on all workers.
"""

import hashlib
import itertools
import logging
import sys
from typing import Any, NoReturn

from xgbjob_api.locations import filled_in
from xgbjob_api.protocol.launch import EXIT_TERMINATED
from xgbjob_api.protocol.report import Step
from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting.params import applicability
from xgbjob_worker.fingerprint import Fingerprint, digest_of
from xgbjob_worker.kinds.script import channels, code, environment, results
from xgbjob_worker.kinds.script.conventions import ScriptContext
from xgbjob_worker.kinds.script.folders import Folders, empty
from xgbjob_worker.kinds.script.launcher import Launcher
from xgbjob_worker.kinds.script.messages import MAX_JOB_METRICS, Exit, ScriptResult
from xgbjob_worker.kinds.script.run import Killed, ScriptRun
from xgbjob_worker.metrics import finite
from xgbjob_worker.output import quality_gate
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import Activity, LoadResult, TaskResult
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.task import RankContext, Task

log = logging.getLogger(__name__)


class ScriptTask(Task):
    """The task of a script's agent."""

    def __init__(self, spec: JobSpec, context: RankContext) -> None:
        applicability.check_task(spec)
        super().__init__(spec, context)
        assert spec.script
        self._script = spec.script
        self._folders = Folders(spec.script, context.scratch)
        self._launcher = Launcher(self._folders.agent, beside=self._folders.in_pod)
        self._processes = spec.script.processes(spec.resources.gpu)
        self._code = b""
        self._channels: dict[str, channels.LocalChannel] = {}

    @property
    def stop_seconds(self) -> float:
        return self._script.grace_period_seconds + 1

    def close(self) -> None:
        self._launcher.stop(self._script.grace_period_seconds)

    def load(self, peers: Peers) -> LoadResult:
        """Fetches the code and the channels, and waits until the script's container is up."""
        script, folders = self._script, self._folders
        self._code = peers.once("code", lambda: code.pack(script)) if script.has_code else b""
        name, namespace = self.context.job_name, self.context.namespace
        output = self.spec.output and filled_in(self.spec.output, name, namespace, "{uid}")
        self._channels = {
            name: channels.LocalChannel(name, channel, peers, folders.data / name, self._processes, output)
            for name, channel in sorted(script.channels.items())
        }
        declared = own = environment.declared(self.context.job_name)
        if not folders.in_pod:
            own = declared | environment.local(script, self._code, self.context.job_name)
        agreed = environment.agree(peers, own)
        self._launcher.connect()
        return LoadResult(
            fingerprint=self._fingerprint(agreed),
            warnings=[environment.CHANGED] * (agreed.get(environment.ENV) != declared.get(environment.ENV)),
            ranks=peers.world,
            communicator=False,
            watched=script.metrics[0].name if script.metrics else None,
        )

    def _fingerprint(self, given: dict[str, str]) -> Fingerprint:
        """Covers the script's command, code, channels and hyperparameters, and the parts that are `given`."""
        script = self._script
        commands = [script.on_worker(index).command for index in (0, 1)]
        both = {
            "hyperparameters": script.hyperparameters,
            "image": self.spec.image,
            "code": hashlib.sha256(self._code).hexdigest(),
        }
        parts = {
            "command": commands,
            "convention": script.convention,
            "channels": {name: each.identity for name, each in self._channels.items()},
        }
        former = digest_of(both | {"commands": commands, "channels": self._files()})
        return Fingerprint.of(both | parts | given, former)

    def run(self, group: ProcessGroup) -> TaskResult:
        """Starts the script once, and if it succeeds on all workers delivers its files."""
        group.progress.device = None  # The script chooses its own.
        self._lay_out()
        run = ScriptRun(
            self._script_context(group), self._launcher, group, self.spec.checkpoint.every_seconds
        )
        try:
            earlier = run.run_to_success()
        except Killed as death:
            _crash(death.ended)
        group.progress.activity = Activity.SCORING
        self.context.steps.begin(Step.RUNNING)
        files = results.collect(self._folders, group.rank, self._processes)
        results_of_all = run.gather_results(
            ScriptResult(
                round=group.progress.round,
                metrics=group.progress.metrics,
                warnings=list(run.script_log.warnings),
                files=list(files),
            )
        )
        metrics = {
            key: value for each in [earlier, *reversed(results_of_all)] for key, value in each.metrics.items()
        }
        metrics = dict(itertools.islice(metrics.items(), MAX_JOB_METRICS))
        names = results.arrange([file for each in results_of_all for file in each.files])
        if quality_gate.judge(self.spec.require or [], finite(metrics)) is None:
            results.deliver(group, ((names[file], path) for file, path in files.items() if file in names))
        warnings = [warning for each in results_of_all for warning in each.warnings]
        return TaskResult(
            metrics=metrics,
            round=max(each.round for each in results_of_all) or earlier.round,
            warnings=[*dict.fromkeys(warnings), *results.clashes(names)],
            details={
                "params": self._script.hyperparameters,
                "files": [file for files in self._files().values() for file in files],
                "results": sorted(names.values()),
            },
        )

    def _lay_out(self) -> None:
        """Resets the folders, the code and the channels, so that every start finds what a new pod would."""
        self._folders.reset(self._processes)
        if self._code:
            empty(self._folders.code)
            code.unpack(self._code, self._folders.code)
        for channel in self._channels.values():
            channel.refresh()

    def _files(self) -> dict[str, list[dict[str, Any]]]:
        return {name: [file.document() for file in each.files] for name, each in self._channels.items()}

    def _script_context(self, group: ProcessGroup) -> ScriptContext:
        limited = self.spec.resources.cpu or not self._folders.in_pod
        return ScriptContext(
            job_name=self.context.job_name,
            script=self._script.on_worker(group.rank),
            folders=self._folders,
            index=group.rank,
            gpus=self.spec.resources.gpu,
            threads=self.context.threads if limited else None,
        )


def _crash(ended: Exit) -> NoReturn:
    """Exits as the script did, so that the supervisor counts a crash and replaces the worker."""
    last_line = ended.detail.rpartition("\n")[2]
    log.error("The script %s%s", ended.how, last_line and f", after: {last_line}")
    sys.exit(1 if ended.code == EXIT_TERMINATED else ended.code)  # A worker's own SIGTERM is no crash.
