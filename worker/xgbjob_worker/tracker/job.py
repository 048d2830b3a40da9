"""The tracker's state, and the rules by which it moves on.

Each part of the state has an owner of its own, and one lock guards them all. A request changes a fact and
calls `advance`, which draws every conclusion afresh, so no order of events is special. Whatever may be slow,
such as storage or a subprocess, happens outside the lock.
"""

import concurrent.futures
import logging
import secrets
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from xgbjob_api.protocol.launch import Assignment, TrackerLaunch
from xgbjob_api.protocol.report import Directive, Failure, Report, Stage, WorkerState
from xgbjob_api.reasons import Reason
from xgbjob_api.status import Resumption
from xgbjob_worker.errors import JobError
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.output import completion, kept_logs
from xgbjob_worker.output.promotion import OvertakenError
from xgbjob_worker.protocol import Activity, HeartbeatResponse, TaskResult
from xgbjob_worker.storage import Folder
from xgbjob_worker.tracker import changeover, reporting, watchdog
from xgbjob_worker.tracker.clock import Clock
from xgbjob_worker.tracker.ending import Ending
from xgbjob_worker.tracker.exchange import PeerExchange
from xgbjob_worker.tracker.generations import Generations
from xgbjob_worker.tracker.log_keeper import LogKeeper
from xgbjob_worker.tracker.margin_files import ScratchMargins
from xgbjob_worker.tracker.membership import Membership, RankState
from xgbjob_worker.tracker.rendezvous import Rendezvous, RendezvousRunner
from xgbjob_worker.tracker.storage import JobStorage
from xgbjob_worker.tracker.stored_state import StoredState
from xgbjob_worker.tracker.tracking import RunKeeper
from xgbjob_worker.tracker.uploads import UploadStore

log = logging.getLogger(__name__)

DRAIN_SECONDS = 5
"""How long a tracker that must exit waits for the ranks' newest rounds."""
ROUND_END_SECONDS = 3
"""How long it waits before that, for them to stop at a round's end."""


class KindHooks(Protocol):
    """The steps that a `TrackedJob` leaves to its kind. `Tracker` implements and describes them."""

    def open_storage(self, fingerprint: Fingerprint) -> None: ...
    def start_rendezvous(self, ranks: int) -> Rendezvous: ...
    def describe(self, report: Report, ranks: Sequence[RankState]) -> Report: ...
    def is_done(self, ranks: Sequence[RankState]) -> bool: ...
    def conclude(self, report: Report, results: Sequence[TaskResult]) -> Report: ...


class TrackedJob:
    """One job, as one attempt of its tracker knows it.

    `start`, `fail` and `drain` take the lock themselves. Hold it for everything else.
    """

    def __init__(self, assignment: Assignment, launch: TrackerLaunch, kind: KindHooks) -> None:
        self.assignment = assignment
        self.kind = kind
        self.tracker_id = secrets.token_hex(8)
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.clock = Clock()
        # A later tracker cannot know which workers have been replaced, and admits none until it is told.
        workers = [] if launch.attempt else [WorkerState(attempt=0, state="Starting")] * assignment.spec.size
        self.directive = Directive(
            worker_states=workers, stall_timeout_seconds=assignment.spec.run_policy.stall_timeout
        )
        self.membership = Membership(workers)
        self.stored = StoredState(assignment, launch.retries or 0)
        if launch.attempt:
            self.stored.restore()
        self.generations = Generations(
            self.membership,
            RendezvousRunner(kind.start_rendezvous, self.lock, self.advance, self.fail),
            self.stored.fruitless,
            self._on_generation_end,
            changes_over=assignment.spec.changes_over,
        )
        self.exchange = PeerExchange()
        scratch = ScratchMargins(Path(launch.scratch), launch.scratch_limit) if launch.scratch else None
        self.storage = JobStorage(assignment, self.stored, self.lock, self._on_storage_change, scratch)
        self.uploads = UploadStore(assignment)
        stored_logs = kept_logs.StoredLogs(Folder(assignment.folder) / kept_logs.FOLDER)
        self.logs = LogKeeper(stored_logs, assignment.uid, launch.attempt)
        tracked = assignment.spec.tracking is not None
        self.run = RunKeeper(assignment, self.storage, self.lock, self.advance) if tracked else None
        record = self.run.close if self.run else None
        self.ending = Ending(self.stored, self.lock, self._clean_up, self._on_final, record)
        self.revision = reporting.Revision()
        self._resumed: Resumption | None = None
        self._draining = False

    def start(self) -> None:
        """Ends the job if an earlier tracker has committed its results, or else checks its storage."""
        if self.ending.begun:
            return
        if final := self.ending.unrecorded:
            self.ending.begin(lambda: final)
            return
        if self.stored.is_successor and (finish := completion.find_committed(self.assignment)):
            self.ending.begin(finish)
            return
        if self.run:
            self.run.start()
        try:
            self.uploads.open()
        except JobError as error:
            self.fail(error.failure)
        else:
            threading.Thread(target=self._check_output, daemon=True).start()

    @property
    def stall_timeout(self) -> int:
        return self.directive.stall_timeout_seconds

    def apply(self, directive: Directive) -> None:
        self.directive = directive
        if directive.failure:
            self.fail(directive.failure)
        self.membership.update(directive.worker_states, self.clock.now, directive.leaving, directive.active)
        self.advance()
        if not self.generations.plan:
            self._note_losses()

    def instructions(self, rank: RankState) -> HeartbeatResponse:
        """What this rank should be told in answer to a heartbeat."""
        replaced = self.membership.superseded(rank.identity.index, rank.identity.attempt)
        return HeartbeatResponse(
            tracker=self.tracker_id,
            world=self.membership.world,
            rank=self.membership.rank_of(rank),
            shrunk=self.membership.is_shrunk,
            ended=self.generations.ended,
            changeover=self.generations.changeover(rank),
            leave=replaced and not self.generations.includes(rank),
            probe=self.generations.probes(rank),
        )

    def report(self) -> Report:
        """What the supervisor should be told now."""
        if self.ending.final:
            return self.ending.final.replace(revision=self.revision.number)
        membership, running = self.membership, self.generations.current
        suspended = self.directive.suspend and self._is_at_rest()
        stage = Stage.SUSPENDED if suspended else reporting.stage(membership, running, self._activity())
        report = reporting.describe(self.assignment.spec, membership, running, self.storage, stage).replace(
            awaits_upload=bool(self.uploads.missing),
            resumed=self._resumed,
            tracking=self.run.report() if self.run else None,
            terminating=reporting.workers_of(self._terminating()),
        )
        if self.directive.active is not None:
            report = reporting.with_layout_warning(report, membership.current)
        return self.kind.describe(report, self.membership.current).replace(revision=self.revision.number)

    def advance(self) -> None:
        """Starts or ends a generation, or the job, if the facts now call for it, and wakes all who wait."""
        if not self.ending.begun:
            if self.directive.suspend or self._draining:
                why = "the job is being suspended" if self.directive.suspend else "the tracker is stopping"
                self.generations.stop(why, self.clock.now)
            else:
                self._regroup()
            if (running := self.generations.current) and self.kind.is_done(running.ranks):
                self.ending.begin(lambda: self._conclude(running.ranks))
        if self.run:
            self.run.note(stopped=self.directive.suspend or self._draining)
        self.revision.update(self.report())
        self.changed.notify_all()

    def tick(self) -> None:
        """Counts the time since the last call, and looks for hangs."""
        elapsed = self.clock.tick()
        if self.ending.begun:
            return
        now, timeout = self.clock.now, self.stall_timeout
        self.stored.timeline.spend(elapsed, self._activity())
        if self.stored.needs_refresh:
            self.store()
        found = list(watchdog.unhealthy_workers(self.membership, self.generations.ended, now, timeout))
        for unhealthy in found:
            log.warning("%s", unhealthy.message)
            self.membership.mark_unhealthy(unhealthy)
        if self.generations.investigate_stall(now, timeout) or found or self.generations.plan:
            self.advance()

    def note_start(self, round_: int) -> None:
        """Notes the round that this generation goes on from, unless the job is only now beginning."""
        ended = self.generations.ended
        this = f"{self.tracker_id}-{ended + 1}"
        if (round_ or ended or self.stored.is_successor) and not (self._resumed and self._resumed.id == this):
            self._resumed = Resumption(round=max(0, round_ - self.storage.fit_start), id=this)
            self.advance()

    def end_generation(self, cause: str) -> None:
        self.generations.end(cause, self.clock.now)

    def fail(self, failure: Failure) -> None:
        """Ends the job with this failure, unless it is already ending. So the first cause stands."""
        self.ending.begin(lambda: self._failed(failure))

    def store(self) -> None:
        """Writes what a successor should know, in the background."""
        if not self.ending.begun:
            self.stored.store()

    def drain(self) -> None:
        """Gets the ranks' newest rounds onto the disk before the tracker exits, if they answer in time."""
        with self.lock:
            self._draining = True
            self.advance()
            self.changed.wait_for(
                lambda: self.ending.begun or not self.generations.current, ROUND_END_SECONDS
            )
            if not self.ending.begun:
                self.end_generation("the tracker is stopping")
                self.advance()
            self.changed.wait_for(lambda: self.ending.final or self._is_at_rest(), DRAIN_SECONDS)
            if self.ending.begun:
                return
            self.ending.leave_to_successor()
            written = self.stored.store()
        concurrent.futures.wait([written], DRAIN_SECONDS)

    def _on_generation_end(self, cause: str) -> None:
        self.stored.timeline.interrupt(self.storage.fit_round, cause)
        self._note_losses()
        self.store()

    def _note_losses(self) -> None:
        """Gives the report and the kept logs what the supervisor knows of lost replicas.

        A loss with notice is noted at its changeover, which is when it interrupts the job.
        """
        losses = self.directive.losses
        told = [loss.replace(message=self.logs.hide_token(loss.message)) for loss in losses]
        if new := self.stored.timeline.explain(told, self.storage.fit_round):
            for loss in new:
                self.logs.add_loss(loss)
            self.store()

    def _check_output(self) -> None:
        try:
            self.storage.check_output()
        except JobError as error:
            self.fail(error.failure)

    def _regroup(self) -> None:
        """Ends a generation that has lost a rank, and starts the next if all ranks are ready."""
        self.generations.review(self.clock.now)
        try:
            if self.generations.start_if_ready(self.storage.round, self.clock.now):
                workers = len(self.membership.active)
                self.stored.timeline.resume(self.storage.fit_round, workers, self.storage.trial)
                self.storage.rewind_margins()
        except JobError as error:
            self.fail(error.failure)

    def _activity(self) -> Activity:
        """What rank 0 is doing. What it did in a generation that is over counts as waiting."""
        if running := self.generations.current:
            return running.activity
        first = next(filter(self.generations.is_first, self.membership.ranks.values()), None)
        loading = first is not None and first.heartbeat.activity == Activity.LOADING
        return Activity.LOADING if loading else Activity.WAITING

    def _terminating(self) -> list[RankState]:
        """The ranks that have had SIGTERM, and are still heard from."""
        return [rank for rank in self.membership.terminated if not changeover.is_silent(rank, self.clock.now)]

    def _is_at_rest(self) -> bool:
        """Whether no rank is working, and every finished round has been written."""
        working = self.generations.current or self.ending.begun
        unsent = any(rank.has_unsent_rounds for rank in (*self.membership.current, *self._terminating()))
        return not working and not unsent and self.storage.at_rest and (not self.run or self.run.at_rest)

    def _on_storage_change(self) -> None:
        self.store()
        self.advance()

    def _clean_up(self, final: Report) -> None:
        """Stores the logs, and removes the uploads, unless the job has failed and may be retried."""
        if final.stage is Stage.SUCCEEDED and not self.assignment.spec.function:
            self.uploads.remove()
        self.logs.close()

    def _on_final(self, final: Report) -> None:
        self.generations.close(final.failure.message if final.failure else "the job is done", self.clock.now)
        self.advance()

    def _failed(self, failure: Failure) -> Report:
        """Removes what the job has staged, and returns its final report. Runs without the lock."""
        if failure.reason == Reason.DATA_CHANGED and (finish := completion.find_committed(self.assignment)):
            return finish()  # A tracker that was given up for lost has replaced the job's initial model.
        log.error("The job has failed (%s): %s", failure.reason, failure.message)
        if self.storage.output:
            self.storage.output.abandon()
        with self.lock:
            promotion = self.storage.promoter and self.storage.promoter.made
            return self.report().replace(stage=Stage.FAILED, failure=failure, promotion=promotion)

    def _conclude(self, ranks: Sequence[RankState]) -> Report | None:
        """Waits for the last checkpoint, has the results published, and prunes. Runs without the lock.

        If the champion has been replaced meanwhile, one more generation scores the new one.
        """
        with self.lock:
            self.changed.wait_for(lambda: self.storage.caught_up, self.stall_timeout)
            report = self.report().replace(ranks=reporting.rank_reports(ranks))  # Standbys had no part.
            results = [rank.result for rank in ranks if rank.result]
        self.storage.delete_margins()
        try:
            final = self.kind.conclude(report, results)
        except JobError as error:
            return self.storage.measured(self._failed(error.failure))
        except OvertakenError as cause:
            with self.lock:
                self.generations.end(str(cause), self.clock.now, broken=False)
                self.ending.call_off()
                self.advance()
            return None
        if final.stage is Stage.SUCCEEDED:
            self.storage.prune()
        return self.storage.measured(final)
