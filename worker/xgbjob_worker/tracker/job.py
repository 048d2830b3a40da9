"""The tracker's state, and how it moves on.

One lock guards all of it. Requests change a fact and call `advance`, which draws every conclusion afresh, so
no order of events is special. Whatever may be slow, such as storage, happens outside the lock.
"""

import concurrent.futures
import logging
import secrets
import threading
import time
from collections.abc import Callable

from xgbjob_api.protocol.launch import Assignment, TrackerLaunch
from xgbjob_api.protocol.report import Directive, Failure, Report, Stage, WorkerState
from xgbjob_api.reasons import Reason
from xgbjob_worker.checkpoint.files import Checkpoints, reading
from xgbjob_worker.checkpoint.journal import pack
from xgbjob_worker.checkpoint.predecessors import Predecessors, folder_of, fresh_start
from xgbjob_worker.checkpoint.writer import CheckpointWriter
from xgbjob_worker.errors import JobError
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.kinds.script.tracker import ScriptState
from xgbjob_worker.output.writer import OutputWriter, named_folder
from xgbjob_worker.protocol import Activity, HeartbeatResponse
from xgbjob_worker.storage import Folder
from xgbjob_worker.tracker import completion, reporting, watchdog
from xgbjob_worker.tracker.exchange import Offers
from xgbjob_worker.tracker.generations import Generations
from xgbjob_worker.tracker.membership import Membership, RankState
from xgbjob_worker.tracker.rabit import Rendezvous
from xgbjob_worker.tracker.stored_state import StoredState

log = logging.getLogger(__name__)

TICK_SECONDS = 0.2
DRAIN_SECONDS = 5
"""How long a tracker that must exit waits for the ranks' newest rounds."""
FRESH_START = "fresh-start"


class Job:
    def __init__(
        self, assignment: Assignment, launch: TrackerLaunch, meet: Callable[[int], Rendezvous]
    ) -> None:
        self.assignment = assignment
        self.identity = secrets.token_hex(8)
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.now = 0.0
        """Seconds, of which a freeze of the tracker itself counts next to none."""
        spec = assignment.spec
        # A later tracker cannot know which workers have been replaced, and admits none until it is told.
        first_worker_states = [WorkerState(attempt=0, state="Starting")] * (
            0 if launch.attempt else spec.size
        )
        self.membership = Membership(first_worker_states)
        self.generations = Generations(
            self.membership, meet, lambda: self.memory.timeline.interrupt(self.round)
        )
        self.offers = Offers()
        self._home = Folder(assignment.home) / assignment.name
        self.memory = StoredState(self._home / ".jobs", assignment.uid)
        self.writer: CheckpointWriter | None = None
        self.output: OutputWriter | None = None
        self.script = ScriptState(spec) if spec.script else None
        self.former_checkpoints: Folder | None = None
        """Those that release 0.1.0 stored for this job."""
        self._former: str | None = None
        self.model: bytes | None = None
        self.final = self.memory.recall() if launch.attempt else None
        self.revision = 0
        self._directive = Directive(
            worker_states=first_worker_states, stall_timeout_seconds=spec.run_policy.stall_timeout
        )
        self._opening = threading.Lock()
        self._draining = self._ending = False
        self._seen: object = None
        self._ticked = time.monotonic()
        if launch.attempt and self.memory.timeline.seconds:
            self.memory.timeline.interrupt(0)
        if launch.attempt and not self.final and (complete := completion.recall(assignment)):
            self._end(complete)

    def check_output(self) -> None:
        """Finds a bad `spec.output` now, rather than after a long load."""
        if not (self.final or self._ending) and (folder := named_folder(self.assignment)):
            with self._opening:
                self.memory.found = OutputWriter(folder, self.assignment, None).claim(self.memory.found)

    def open(self, fingerprint: Fingerprint) -> None:
        """Takes up the checkpoints and the output of the work that has this fingerprint."""
        with self._opening:
            if self.output is None:
                folder = folder_of(self._home, fingerprint.value)
                output = OutputWriter(
                    named_folder(self.assignment) or folder / "output",
                    self.assignment,
                    fingerprint.value,
                    former=fingerprint.former,
                )
                self.memory.found = output.claim(self.memory.found)
                checkpoints = Checkpoints(
                    folder / "checkpoints", fingerprint.value, self.assignment.spec.checkpoint.keep
                )
                with reading():
                    self.writer = CheckpointWriter(checkpoints, self.lock, self._saved)
                    self._meet_predecessors(fingerprint, checkpoints.folder)
                if self.script and self.script.fresh_start:
                    output.disown_former()
                self.output, self._former = output, fingerprint.former
            elif fingerprint.value != self.output.owner["fingerprint"]:
                raise JobError(
                    Reason.INPUT_CHANGED, "The workers see different data: it changed while the job ran."
                )

    def _meet_predecessors(self, fingerprint: Fingerprint, folder: Folder) -> None:
        predecessors = Predecessors(self._home, fingerprint)
        if self.assignment.spec.train or self.script:
            self.note_fresh_start(predecessors.succeed())
            self.former_checkpoints = predecessors.former_checkpoints()
        if self.script:
            if self.script.open(folder, self.former_checkpoints, fingerprint):
                predecessors.take_over()
            self.note_fresh_start(self.script.fresh_start)

    def former_journal(self) -> bytes | None:
        """While the journal is empty, the rounds that release 0.1.0 stored, for the ranks to check."""
        folder = self.former_checkpoints
        if self.round or FRESH_START in self.memory.frozen or not (folder and self._former):
            return None
        with reading():
            segments = Checkpoints(folder, self._former, keep=1).load()
        return pack(segments, former=True) if segments else None

    def decline_former(self, cause: str) -> None:
        """Their output, if it is where this job's goes, is then another job's."""
        assert self.former_checkpoints
        assert self.output
        self.note_fresh_start(fresh_start(self.former_checkpoints, cause))
        with self._opening:
            self.output.disown_former()

    def note_fresh_start(self, reason: str | None) -> None:
        """Says in the job's warnings, also after the tracker's loss, why it did not resume."""
        if reason:
            with self.lock:
                self.memory.frozen.setdefault(FRESH_START, reason.encode())
                self.remember()

    @property
    def round(self) -> int:
        return self.writer.journal.round if self.writer else 0

    @property
    def stall_timeout(self) -> int:
        return self._directive.stall_timeout_seconds

    @property
    def watches_script(self) -> bool:
        return self._directive.watch_script

    def direct(self, directive: Directive) -> None:
        self._directive = directive
        self.membership.direct(directive.worker_states, self.now)
        self.advance()

    def instructions(self, rank_state: RankState) -> HeartbeatResponse:
        return HeartbeatResponse(
            tracker=self.identity,
            world=self.membership.world,
            ended=self.generations.ended,
            leave=self.membership.superseded(rank_state.identity.index, rank_state.identity.attempt),
            probe=self.generations.probes(rank_state),
        )

    def report(self) -> Report:
        if self.final:
            return self.final.replace(revision=self.revision)
        suspended = self._directive.suspend and self._settled()
        stage = Stage.SUSPENDED if suspended else reporting.stage(self.membership, self._activity())
        report = reporting.describe(self.assignment.spec, self.membership, self.writer, stage)
        if reason := self.memory.frozen.get(FRESH_START):
            report = report.replace(warnings=[reason.decode(), *report.warnings])
        if self.script:
            report = self.script.describe(report, self.membership.seated)
        return report.replace(revision=self.revision, output=self.output and self.output.folder.uri)

    def advance(self) -> None:
        if not (self.final or self._ending):
            running = self.generations.current
            if self._directive.suspend or self._draining:
                self.generations.end("the tracker is stopping", self.now)
            else:
                self._regroup()
            if running and self._is_done(running.members) and self.generations.current:
                self._end(lambda: self._conclude(running.members))
        milestones = reporting.milestones(self.report())
        self.revision += milestones != self._seen
        self._seen = milestones
        self.changed.notify_all()

    def tick(self) -> None:
        """Counts time, and looks for hangs."""
        real = time.monotonic()
        elapsed, self._ticked = min(real - self._ticked, 2 * TICK_SECONDS), real
        self.now += elapsed
        if self.final or self._ending:
            return
        self.memory.timeline.spend(elapsed, self._activity())
        unhealthy_workers = list(
            watchdog.absentees(self.membership, self.generations.ended, self.now, self.stall_timeout)
        )
        for unhealthy in unhealthy_workers:
            log.warning("%s", unhealthy.message)
            self.membership.blame(unhealthy)
        if self.generations.investigate_stall(self.now, self.stall_timeout) or unhealthy_workers:
            self.advance()

    def fail(self, failure: Failure) -> None:
        """The first cause stands."""
        with self.lock:
            if not (self.final or self._ending):
                self._end(lambda: self._failed(failure))

    def remember(self) -> None:
        if not (self.final or self._ending):
            self.memory.store()

    def drain(self) -> None:
        """Gets the ranks' newest rounds onto the disk, as far as they answer in time."""
        with self.lock:
            self._draining = True
            self.advance()
            self.changed.wait_for(lambda: self.final or self._settled(), DRAIN_SECONDS)
            if self.final or self._ending:
                return
            self._ending = True
            stored = self.memory.store()
        concurrent.futures.wait([stored], DRAIN_SECONDS)

    def _regroup(self) -> None:
        self.generations.end_if_incomplete(self.now)
        try:
            if self.generations.start_if_ready(self.round, self.now):
                self.memory.timeline.resume(self.round)
        except JobError as error:
            self.fail(error.failure)

    def _activity(self) -> Activity:
        """Rank 0's, but never what it did in a generation that is over."""
        lead = self.membership.ranks.get(0)
        if lead is None or (lead.heartbeat.activity != Activity.LOADING and not self._in_step(lead)):
            return Activity.WAITING
        return lead.heartbeat.activity

    def _in_step(self, rank_state: RankState) -> bool:
        return (
            self.generations.includes(rank_state)
            and rank_state.heartbeat.instructions.ended == self.generations.ended
        )

    def _settled(self) -> bool:
        working = self.generations.current or self._ending
        ahead = any(rank_state.ahead for rank_state in self.membership.seated)
        return not working and not ahead and (self.writer is None or self.writer.caught_up)

    def _saved(self) -> None:
        self.remember()
        self.advance()

    def _failed(self, failure: Failure) -> Report:
        if failure.reason == Reason.DATA_CHANGED and (complete := completion.recall(self.assignment)):
            return complete()  # A tracker that was given up for lost has replaced the job's initial model.
        if self.output:
            self.output.abandon()
        with self.lock:
            return self.report().replace(stage=Stage.FAILED, failure=failure)

    def _is_done(self, members: list[RankState]) -> bool:
        return all(member.outcome for member in members)

    def _conclude(self, members: list[RankState]) -> Report:
        with self.lock:
            self.changed.wait_for(lambda: self.writer and self.writer.caught_up, self.stall_timeout)
            report, outcomes = self.report(), [member.outcome for member in members if member.outcome]
        assert self.output
        try:
            return completion.conclude(
                self.assignment, self.output, report, self.memory.timeline, outcomes, self.model
            )
        except JobError as error:
            return self._failed(error.failure)

    def _end(self, write_up: Callable[[], Report]) -> None:
        """The ending is stored before anyone hears of it, so that a successor would tell the same."""

        def end() -> None:
            final = write_up()
            self.memory.store(final).result()
            with self.lock:
                self.final = final
                self.generations.end(final.failure.message if final.failure else "the job is done", self.now)
                self.advance()

        self._ending = True
        threading.Thread(target=end, name="ending", daemon=True).start()
