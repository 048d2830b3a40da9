"""A job's checkpoints, margins and output, as its tracker holds them."""

import errno
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from xgbjob_api.claims import claim_name
from xgbjob_api.locations import CLAIM_SCHEME
from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import Report
from xgbjob_api.reasons import Reason
from xgbjob_worker.checkpoint.archive import pack
from xgbjob_worker.checkpoint.files import CheckpointFiles, reading
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.checkpoint.predecessors import CHECKPOINTS, Predecessors, fresh_start
from xgbjob_worker.checkpoint.trials import TrialLog
from xgbjob_worker.checkpoint.writer import CheckpointWriter
from xgbjob_worker.errors import JobError
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.output.promotion import Promoter
from xgbjob_worker.output.writer import OutputWriter, named_folder
from xgbjob_worker.storage import Folder
from xgbjob_worker.storage.disk import Disk
from xgbjob_worker.tracker import pruning
from xgbjob_worker.tracker.margin_files import DurableMargins, ScratchMargins
from xgbjob_worker.tracker.margins import MarginKeeper
from xgbjob_worker.tracker.namesakes import Namesakes
from xgbjob_worker.tracker.stored_state import StoredState

FRESH_START = "fresh-start"
"""The frozen value that says why the job did not resume."""

OpenCheckpoints = Callable[[Folder, Predecessors], str | None]
"""Opens a kind's own files in the checkpoint folder. Returns why it declines release 0.1.0's, if it does."""


class JobStorage:
    """Opens the checkpoints and the output once the job's fingerprint is known.

    Its methods wait for storage, so call them without the job's lock. Its properties are quick.
    """

    def __init__(
        self,
        assignment: Assignment,
        stored: StoredState,
        lock: threading.RLock,
        on_change: Callable[[], None],
        scratch: ScratchMargins | None = None,
    ) -> None:
        """`on_change` is called under `lock`, after a checkpoint or a new warning."""
        self.checkpoints: CheckpointWriter | None = None
        self.margins: MarginKeeper | None = None
        self.output: OutputWriter | None = None
        self.model: bytes | None = None
        """The finished model, from when rank 0 sends it until it is published."""
        self.promoter = Promoter(assignment) if assignment.spec.promote else None
        self._assignment = assignment
        self._stored = stored
        self._lock = lock
        self._on_change = on_change
        self._scratch = scratch
        self._opening = threading.Lock()
        self._former: CheckpointFiles | None = None
        """Those that release 0.1.0 stored for this job."""

    @property
    def round(self) -> int:
        """How many finished rounds the journal holds."""
        return self.checkpoints.journal.round if self.checkpoints else 0

    @property
    def fit_start(self) -> int:
        """The journal's round at which the running trial, or the training after the trials, has started."""
        return self.checkpoints.journal.fit_start if self.checkpoints else 0

    @property
    def fit_round(self) -> int:
        """The finished rounds since then, which are those that users are told of."""
        return self.round - self.fit_start

    @property
    def trial(self) -> int | None:
        """The number of the running trial, if one runs."""
        if not (self.checkpoints and self._assignment.spec.has_trials):
            return None
        fit = TrialLog.of(self.checkpoints.journal.segments).fit
        return None if fit.final else fit.trial

    @property
    def caught_up(self) -> bool:
        """Whether no round is still waiting to be written."""
        return self.checkpoints is None or self.checkpoints.caught_up

    @property
    def at_rest(self) -> bool:
        """Whether a new tracker would find all rounds, and the margins that go with them."""
        return self.caught_up and (self.margins is None or self.margins.settled)

    @property
    def warnings(self) -> list[str]:
        """Why the job did not resume, if it could be expected to."""
        reason = self._stored.frozen.get(FRESH_START)
        return [reason.decode()] if reason else []

    def measured(self, final: Report) -> Report:
        """Adds the size of the results and checkpoints, if they are on a claim that the operator made."""
        job = self._assignment
        if job.home == f"{CLAIM_SCHEME}{claim_name(job.name)}" and not job.spec.function:
            with suppress(OSError):
                sizes = (file.st_size for name, file in Disk(job.home).files() if "/." not in name)
                return final.replace(stored_bytes=sum(sizes))
        return final

    def check_output(self) -> None:
        """Checks `spec.output` and `promote.to` before the long load, and raises JobError if one is bad."""
        if self.promoter:
            with self._opening:
                self.promoter.check()
        if folder := named_folder(self._assignment):
            with self._opening:
                self._stored.found = OutputWriter(folder, self._assignment, None).claim(self._stored.found)

    def open(
        self, fingerprint: Fingerprint, *, resumable: bool, open_checkpoints: OpenCheckpoints | None = None
    ) -> None:
        """Opens what belongs to this fingerprint, or on later calls checks that it is still the same.

        A `resumable` job also looks at what earlier jobs of its name have left.
        """
        with self._opening:
            if self.output:
                if fingerprint.value != self.output.owner["fingerprint"]:
                    message = "The workers see different data: it changed while the job ran."
                    raise JobError(Reason.INPUT_CHANGED, message)
                return
            job = self._assignment
            namesakes = Namesakes(job)
            folder_for = cache(namesakes.folder_for)
            with reading():
                folder = folder_for(fingerprint.value)
                if resumable:
                    self._reserve(
                        [folder_for(each) for each in (fingerprint.value, fingerprint.former) if each]
                    )
            output = OutputWriter(
                named_folder(job) or folder / "output", job, fingerprint.value, former=fingerprint.former
            )
            self._stored.found = output.claim(self._stored.found)
            files = CheckpointFiles(folder / CHECKPOINTS, fingerprint.value, job.spec.checkpoint.keep)
            predecessors = Predecessors(namesakes.own, fingerprint, folder_for)
            with reading():
                self.checkpoints = CheckpointWriter(files, self._lock, self._on_checkpoint, self._make_room)
                if resumable:
                    self._warn_of_fresh_start(predecessors.become_latest())
                    if (former := predecessors.former_checkpoints()) and fingerprint.former:
                        self._former = CheckpointFiles(former, fingerprint.former, keep=1)
                declined = open_checkpoints and open_checkpoints(files.folder, predecessors)
            if declined:
                self._warn_of_fresh_start(declined)
                output.disown_former()
            if resumable and self._scratch and not job.spec.federated:
                durable = DurableMargins(files.folder, fingerprint.value)
                self.margins = MarginKeeper(self._scratch, durable, self.round, self._on_margins_settled)
            self.output = output

    def add(self, segment: Segment) -> None:
        """Adds rounds to the journal. This is quick."""
        assert self.checkpoints
        with self._lock:
            self.checkpoints.add(segment)
            self._note_rounds()

    def stage(self, name: str, content: bytes) -> None:
        """Stages a file of the output, if need be in the margins' place."""
        assert self.output
        try:
            self.output.write(name, content)
        except JobError as error:
            if not self._make_room(error.__context__):
                raise
            self.output.write(name, content)

    def take_model(self, model: bytes) -> None:
        """Holds the finished model in place of the champion, which has been scored by then."""
        self.model = model
        if self.promoter:
            self.promoter.release()

    def rewind_margins(self) -> None:
        """Forgets those of rounds that the journal lacks, as a generation starts. This is quick."""
        if self.margins:
            self.margins.rewind(self.round)

    def delete_margins(self) -> None:
        """Deletes them before the results are saved, which may need their room."""
        if self.margins:
            self.margins.close()

    def journal(self) -> bytes:
        """Packs the rounds that a generation starts from.

        While the journal is empty, those are the rounds that release 0.1.0 stored, for the ranks to check.
        """
        assert self.checkpoints
        if self._former and not self.round and not self.warnings:
            with reading():
                segments = self._former.load()
            if segments:
                return pack(segments, former=True)
        return self.checkpoints.archive()

    def decline_former(self, cause: str) -> None:
        """Leaves release 0.1.0's checkpoints unused. Their output then counts as another job's."""
        assert self._former
        assert self.output
        self._warn_of_fresh_start(fresh_start(self._former.folder, cause))
        with self._opening:
            self.output.disown_former()

    def prune(self) -> None:
        """Removes what the job has superseded by succeeding. One with no checkpoints supersedes nothing."""
        if self._stored.folders:
            pruning.prune(self._assignment, self._stored.folders)

    def _note_rounds(self) -> None:
        if self.margins and self.checkpoints:
            self.margins.note(self.round, self.checkpoints.written)

    def _on_checkpoint(self) -> None:
        self._note_rounds()
        self._on_change()

    def _on_margins_settled(self) -> None:
        with self._lock:
            self._on_change()

    def _make_room(self, error: BaseException | None) -> bool:
        """Deletes the durable margins if the error is that of a full volume."""
        if self.margins and isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            self.margins.give_way()
            return True
        return False

    def _reserve(self, folders: list[Folder]) -> None:
        """Keeps other jobs from pruning these folders, and finishes any pruning of them that has begun."""
        with self._lock:
            self._stored.folders = [folder.name for folder in folders]
            self._on_change()
        for folder in folders:
            pruning.finish_pruning(folder)

    def _warn_of_fresh_start(self, reason: str | None) -> None:
        """Puts the reason among the job's warnings, where it stays also after the tracker is replaced."""
        if reason:
            with self._lock:
                self._stored.frozen.setdefault(FRESH_START, reason.encode())
                self._on_change()
