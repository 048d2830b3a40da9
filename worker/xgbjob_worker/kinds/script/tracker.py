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
from xgbjob_worker.checkpoint.predecessors import fresh_start
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.kinds.script.checkpoints import ScriptCheckpoints
from xgbjob_worker.kinds.script.environment import CONFIG_MAPS, ENV, TEMPLATE
from xgbjob_worker.kinds.script.exits import Exits
from xgbjob_worker.kinds.script.messages import MOST_JOB_METRICS, Result
from xgbjob_worker.storage import Folder
from xgbjob_worker.tracker.membership import RankState
from xgbjob_worker.tracker.reporting import finite

log = logging.getLogger(__name__)


class ScriptState:
    """The job's lock guards all but the checkpoints, which have one of their own."""

    checkpoints: ScriptCheckpoints

    def __init__(self, spec: JobSpec) -> None:
        assert spec.script
        self.seen = Result()
        """Outlives a start, since a script that resumes at its last round prints nothing more."""
        self.fresh_start: str | None = None
        """Why `open` has not taken over what it was offered."""
        self.folder_lock = threading.Lock()
        self.quiet: dict[int, float] = {}
        """For how long each worker's script has printed nothing, in this generation."""
        self.processes = spec.script.processes(spec.resources.gpu)
        self._master_decides = spec.script.convention == "kubeflow"
        self._rounds = 0
        self._exits: tuple[int, Exits] | None = None
        self._newest: CheckpointReport | None = None
        self._troubles: dict[str, str] = {}
        self._warnings: list[str] = []

    def open(self, folder: Folder, former: Folder | None, fingerprint: Fingerprint) -> bool:
        """`former` is what release 0.1.0 stored for this job. Returns whether that is taken over.

        That release did not record a job's env, so only a job that sets none can be held to be the same.
        """
        self.checkpoints = ScriptCheckpoints(folder)
        if former is None:
            return False
        if unrecorded := " and ".join(
            part for part in (ENV, CONFIG_MAPS, TEMPLATE) if part in fingerprint.parts
        ):
            if not self.checkpoints.names():
                cause = f"this job sets {unrecorded}, which the release that wrote them did not record"
                self.fresh_start = fresh_start(former, cause)
            return False
        self.checkpoints.copy(former)
        return True

    def exits(self, generation: int, workers: int) -> Exits:
        if self._exits is None or self._exits[0] != generation:
            self._exits = generation, Exits(workers * self.processes, self._master_decides)
            self.quiet = {}
        return self._exits[1]

    def write(self, name: str, content: bytes, worker: int, generation: int) -> bool:
        """A failure shows in the job's status, and the script goes on."""
        began = time.monotonic()
        uri = self.checkpoints.folder.uri
        try:
            self.checkpoints.write(name, content, worker, generation)
        except OSError as error:
            self.note_trouble("store", f"Cannot write checkpoints to {uri}: {str(error).rpartition(': ')[2]}")
            return False
        self._troubles.pop("store", None)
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

    def note_trouble(self, kind: str, trouble: str) -> None:
        if self._troubles.get(kind) != trouble:
            log.warning("%s", trouble)
        self._troubles[kind] = trouble

    def describe(self, report: Report, seated: Sequence[RankState]) -> Report:
        """Any worker may be the one that prints. Where several do, the first has the say."""
        metrics = dict(self.seen.metrics)
        for rank_state in reversed(seated):
            metrics |= (rank_state.outcome or rank_state.heartbeat).metrics
        metrics = dict(itertools.islice(metrics.items(), MOST_JOB_METRICS))
        rounds_done = max(((each.outcome or each.heartbeat).round for each in seated), default=0)
        self.seen = seen = Result(round=rounds_done or self.seen.round, metrics=metrics)
        self._rounds = max((each.heartbeat.rounds for each in seated), default=0) or self._rounds
        paces = (each.heartbeat.round_seconds for each in seated if report.stage is Stage.WORKING)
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
            checkpoint_error=next(iter(self._troubles.copy().values()), None),
        )
