"""What a tracker keeps for a script: its checkpoint folder, its exits, and the progress that it prints."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from xgbjob_api.protocol.report import CheckpointReport, Report, Stage
from xgbjob_api.spec import JobSpec
from xgbjob_api.status import Progress
from xgbjob_worker.checkpoint.predecessors import Predecessors, fresh_start
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.kinds.script.checkpoints import ScriptCheckpoints
from xgbjob_worker.kinds.script.environment import CONFIG_MAPS, ENV, TEMPLATE
from xgbjob_worker.kinds.script.exits import Exits
from xgbjob_worker.kinds.script.messages import MAX_JOB_METRICS, ScriptResult
from xgbjob_worker.metrics import finite
from xgbjob_worker.storage import Folder
from xgbjob_worker.tracker.membership import RankState

log = logging.getLogger(__name__)


class ScriptState:
    """Owns what the tracker knows of a script.

    The job's lock guards all but the checkpoints, which `folder_lock` guards.
    """

    checkpoints: ScriptCheckpoints

    def __init__(self, spec: JobSpec) -> None:
        assert spec.script
        self.seen = ScriptResult()
        """The last round and metrics. They outlive a start: a script that resumes at its end prints none."""
        self.folder_lock = threading.Lock()
        self.quiet: dict[int, float] = {}
        """For how long each worker's script has printed nothing, in this generation."""
        self.processes = spec.script.processes(spec.resources.gpu)
        self._master_decides = spec.script.convention == "kubeflow"
        self._rounds = 0
        self._exits: tuple[int, Exits] | None = None
        self._newest: CheckpointReport | None = None
        self._checkpoint_errors: dict[str, str] = {}
        self._warnings: list[str] = []

    def open_checkpoints(
        self, fingerprint: Fingerprint, folder: Folder, predecessors: Predecessors
    ) -> str | None:
        """Opens the checkpoint folder, filled from release 0.1.0's. Returns why it is not, if it could be.

        That release did not record a job's env, so only a job that sets none can be held to be the same.
        """
        self.checkpoints = ScriptCheckpoints(folder)
        if (former := predecessors.former_checkpoints()) is None:
            return None
        if unrecorded := [part for part in (ENV, CONFIG_MAPS, TEMPLATE) if part in fingerprint.parts]:
            parts = " and ".join(unrecorded)
            cause = f"this job sets {parts}, which the release that wrote them did not record"
            return None if self.checkpoints.names() else fresh_start(former, cause)
        self.checkpoints.copy(former)
        predecessors.take_over()
        return None

    def exits(self, generation: int, workers: int) -> Exits:
        """The exits of this generation's processes, which begin empty."""
        if self._exits is None or self._exits[0] != generation:
            self._exits = generation, Exits(workers * self.processes, self._master_decides)
            self.quiet = {}
        return self._exits[1]

    def write(self, name: str, content: bytes, worker: int, generation: int) -> bool:
        """Stores a checkpoint file, and says whether that worked.

        A failure shows in the job's status, and the script goes on.
        """
        began = time.monotonic()
        uri = self.checkpoints.folder.uri
        try:
            self.checkpoints.write(name, content, worker, generation)
        except OSError as error:
            cause = str(error).rpartition(": ")[2]
            self.note_checkpoint_error("store", f"Cannot write checkpoints to {uri}: {cause}")
            return False
        self._checkpoint_errors.pop("store", None)
        if disputed := self.checkpoints.disputed:
            self._warnings = [
                f"Workers write different checkpoints named {disputed}, so a restart may not find that file. "
                "Give each worker its own names, or let only one write."
            ]
        self._newest = CheckpointReport(
            round=self.seen.round,
            uri=uri,
            time=datetime.now(UTC).replace(microsecond=0),
            size_bytes=len(content),
            seconds=time.monotonic() - began,
        )
        return True

    def note_checkpoint_error(self, source: str, error: str) -> None:
        """Keeps the latest error of each source for the job's status, and logs a new one."""
        if self._checkpoint_errors.get(source) != error:
            log.warning("%s", error)
        self._checkpoint_errors[source] = error

    def describe(self, report: Report, ranks: Sequence[RankState]) -> Report:
        """Adds the script's progress, metrics and checkpoints to a report.

        Any worker may be the one that prints. Where several do, the first one counts.
        """
        metrics = dict(self.seen.metrics)
        for rank in reversed(ranks):
            metrics |= (rank.result or rank.heartbeat).metrics
        metrics = dict(itertools.islice(metrics.items(), MAX_JOB_METRICS))
        rounds_done = max(((each.result or each.heartbeat).round for each in ranks), default=0)
        self.seen = seen = ScriptResult(round=rounds_done or self.seen.round, metrics=metrics)
        self._rounds = max((each.heartbeat.rounds for each in ranks), default=0) or self._rounds
        paces = (each.heartbeat.round_seconds for each in ranks if report.stage is Stage.WORKING)
        pace, left = next(filter(None, paces), None), self._rounds - seen.round
        eta = math.ceil(left * pace) if pace and left > 0 else None
        progress = Progress(round=seen.round, rounds=self._rounds, eta_seconds=eta)
        return report.replace(
            progress=progress if seen.round or self._rounds else None,
            round_seconds=pace,
            warnings=[*report.warnings, *self._warnings],
            metrics=finite(metrics),
            watched=report.watched or next(reversed(metrics), None),
            checkpoint=self._newest,
            checkpoint_error=next(iter(self._checkpoint_errors.copy().values()), None),
        )
