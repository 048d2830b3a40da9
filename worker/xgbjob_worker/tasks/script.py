"""`spec.script`: lay out the code and the channels, run the user's program, and hand in what it leaves.

The rank is the script's agent. A generation is one start of the script on all workers.
"""

import hashlib
import logging
import sys
from typing import Any, NoReturn

from xgbjob_api.launch import EXIT_TERMINATED
from xgbjob_api.spec import JobSpec
from xgbjob_worker.crew import Crew
from xgbjob_worker.fingerprint import Fingerprint, digest_of
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import Activity, Loaded, Outcome
from xgbjob_worker.scripts import channels, code, results
from xgbjob_worker.scripts.conventions import Place
from xgbjob_worker.scripts.folders import Folders, empty
from xgbjob_worker.scripts.keeper import Keeper
from xgbjob_worker.scripts.messages import Exit, Result
from xgbjob_worker.scripts.run import Killed, Run
from xgbjob_worker.tasks.task import Task, Workplace
from xgbjob_worker.tracker import gate
from xgbjob_worker.tracker.reporting import finite

log = logging.getLogger(__name__)


class Script(Task):
    def __init__(self, spec: JobSpec, workplace: Workplace) -> None:
        super().__init__(spec, workplace)
        assert spec.script
        self._script = spec.script
        self._folders = Folders(spec.script, workplace.scratch)
        self._keeper = Keeper(self._folders.agent, beside=self._folders.in_pod)
        self._code = b""
        self._channels: dict[str, channels.Staged] = {}

    @property
    def stop_seconds(self) -> float:
        return self._script.grace_period_seconds + 1

    def close(self) -> None:
        self._keeper.stop(self._script.grace_period_seconds)

    def load(self, peers: Peers) -> Loaded:
        script, folders = self._script, self._folders
        self._code = peers.once("code", lambda: code.pack(script)) if script.has_code else b""
        processes = script.processes(self.spec.resources.gpu)
        self._channels = {
            name: channels.Staged(name, channel, peers, folders.data / name, processes)
            for name, channel in sorted(script.channels.items())
        }
        self._keeper.connect()
        parts = {
            "commands": [script.on_worker(index).command for index in (0, 1)],
            "hyperparameters": script.hyperparameters,
            "image": self.spec.image,
            "code": hashlib.sha256(self._code).hexdigest(),
            "channels": self._files(),
        }
        return Loaded(
            fingerprint=Fingerprint.of(parts, digest_of(parts)),
            ranks=peers.world,
            communicator=False,
            watched=script.metrics[0].name if script.metrics else None,
        )

    def run(self, crew: Crew) -> Outcome:
        crew.vitals.device = None  # The script chooses its own.
        self._lay_out()
        run = Run(self._place(crew), self._keeper, crew, self.spec.checkpoint.every_seconds)
        try:
            earlier = run.to_success()
        except Killed as death:
            _crash(death.ended)
        crew.vitals.activity = Activity.SCORING
        files = results.collect(self._folders)
        everyones = run.pool(
            Result(
                round=crew.vitals.round,
                metrics=crew.vitals.metrics,
                warnings=list(run.transcript.warnings),
                files={name: results.digest(path) for name, path in files.items()},
            )
        )
        metrics = {
            key: value for each in [earlier, *reversed(everyones)] for key, value in each.metrics.items()
        }
        owners, clashes = results.owners(everyones)
        if gate.judge(self.spec.require or [], finite(metrics)) is None:
            results.deliver(crew, {name: path for name, path in files.items() if owners[name] == crew.rank})
        return Outcome(
            metrics=metrics,
            round=max(each.round for each in everyones) or earlier.round,
            warnings=[*dict.fromkeys(warning for each in everyones for warning in each.warnings), *clashes],
            details={
                "params": self._script.hyperparameters,
                "files": [file for files in self._files().values() for file in files],
                "results": sorted(owners),
            },
        )

    def _lay_out(self) -> None:
        """Every start finds what a new pod would."""
        self._folders.reset()
        if self._code:
            empty(self._folders.code)
            code.unpack(self._code, self._folders.code)
        for channel in self._channels.values():
            channel.refresh()

    def _files(self) -> dict[str, list[dict[str, Any]]]:
        return {name: [file.document() for file in each.files] for name, each in self._channels.items()}

    def _place(self, crew: Crew) -> Place:
        limited = self.spec.resources.cpu or not self._folders.in_pod
        return Place(
            job_name=self.workplace.job_name,
            script=self._script.on_worker(crew.rank),
            folders=self._folders,
            index=crew.rank,
            gpus=self.spec.resources.gpu,
            threads=self.workplace.threads if limited else None,
        )


def _crash(ended: Exit) -> NoReturn:
    """The worker dies as its script did, so that the supervisor counts a crash and replaces it."""
    last_line = ended.words.rpartition("\n")[2]
    log.error("The script %s%s", ended.how, last_line and f", after: {last_line}")
    sys.exit(1 if ended.code == EXIT_TERMINATED else ended.code)  # A worker's own SIGTERM is no crash.
