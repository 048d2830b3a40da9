"""The operator's loop for one job on this machine: observe, decide by the shared rules, apply."""

import contextlib
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread

from xgbjob.local.config import JobConfig
from xgbjob.local.node import LocalNode
from xgbjob.local.processes import Log, Processes
from xgbjob.local.tracker_poll import TrackerPoll
from xgbjob_api.lifecycle import decide
from xgbjob_api.lifecycle.observation import Decision, Observation, ReplicaId, ReplicaState, Role
from xgbjob_api.protocol.report import Directive, Failure, Report
from xgbjob_api.reasons import Reason
from xgbjob_api.status import JobStatus, Phase

_LONGEST_STEP = 1.0


class Runner:
    """Runs one job to its end.

    Other threads only queue callbacks. All state belongs to the thread that iterates `statuses`.
    """

    def __init__(
        self, node: LocalNode, config: JobConfig, poll_seconds: float = 1, log: Log | None = None
    ) -> None:
        """`poll_seconds` is the time between two reports of the round. Other changes arrive at once."""
        self._node = node
        self._token = config.token
        self._job = config.job
        self._poll_seconds = poll_seconds
        self._processes = Processes(node, config, log)
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._poll: TrackerPoll | None = None
        self._report: Report | None = None
        self._silent_for = 0.0
        self._terminal_error: Failure | None = None

    @property
    def report(self) -> Report | None:
        """The current tracker's latest report."""
        return self._report

    def suspend(self) -> None:
        """Asks for a checkpoint and an end. Safe in a signal handler and from any thread."""
        self._events.put(self._suspend)

    def statuses(self) -> Iterator[JobStatus]:
        """Runs the job, and yields each new status. The last one is final, or `Suspended`."""
        Thread(target=self._watch_node, daemon=True).start()
        try:
            while True:
                before = self._job.status
                decision = decide(self._job, self._observe())
                self._apply(decision)
                if decision.status != before:
                    yield decision.status
                if decision.status.phase.finished or decision.status.phase is Phase.SUSPENDED:
                    break
                self._await_events(decision.recheck_in)
        finally:
            self._poll_with(None)
        self._processes.close()

    def _observe(self) -> Observation:
        return Observation(
            now=datetime.now(UTC),
            replicas=self._processes.replicas,
            report=self._report,
            silent_for=self._silent_for,
            terminal_error=self._terminal_error,
            local=True,
        )

    def _apply(self, decision: Decision) -> None:
        if decision.status.ledger.tracker != self._job.status.ledger.tracker:
            self._poll_with(None)
            self._report, self._silent_for = None, 0
        self._job = self._job.replace(status=decision.status)
        for replica in decision.stop:
            self._processes.stop(replica)
        for replica_id in decision.start:
            self._processes.start(replica_id)
        self._poll_with(decision.directive if self._tracker_listens() else None)

    def _tracker_listens(self) -> bool:
        """Whether the current tracker is the only one alive.

        All attempts share a socket, so until then an answer may come from an earlier one.
        """
        current = ReplicaId(Role.TRACKER, 0, self._job.status.ledger.tracker)
        replicas = self._processes.replicas
        alive = [(each.id, each.state) for each in replicas if each.id.role is Role.TRACKER and not each.gone]
        return alive == [(current, ReplicaState.RUNNING)]

    def _poll_with(self, directive: Directive | None) -> None:
        """Polls the tracker with this directive from now on. None stops the polling."""
        if self._poll and self._poll.directive != directive:
            self._poll.close()
            self._poll = None
        if directive and not self._poll:
            self._poll = TrackerPoll(
                self._node.port, self._token, directive, self._poll_seconds, self._queue_report
            )
            self._poll.start()

    def _await_events(self, seconds: float | None) -> None:
        """Waits for queued callbacks, and runs them all."""
        began = time.monotonic()
        events = []
        with contextlib.suppress(Empty):
            events.append(
                self._events.get(timeout=_LONGEST_STEP if seconds is None else min(seconds, _LONGEST_STEP))
            )
            while True:
                events.append(self._events.get_nowait())
        if self._poll:  # The cap leaves out time for which this process was stopped, as by Ctrl-Z.
            self._silent_for += min(time.monotonic() - began, _LONGEST_STEP)
        for handle in events:
            handle()

    def _queue_report(self, poll: TrackerPoll, report: Report) -> None:
        self._events.put(partial(self._accept_report, poll, report))

    def _accept_report(self, poll: TrackerPoll, report: Report) -> None:
        if poll is self._poll:
            self._report, self._silent_for = report, 0

    def _watch_node(self) -> None:
        for event in self._node.events():
            self._events.put(partial(self._processes.handle_event, event))
        self._events.put(self._fail_job)

    def _fail_job(self) -> None:
        message = "the process that starts the tracker and the workers has ended: run again to resume"
        self._terminal_error = Failure(reason=Reason.RUNNER_BROKEN, message=message)

    def _suspend(self) -> None:
        spec = self._job.spec
        self._job = self._job.replace(spec=spec.replace(run_policy=spec.run_policy.replace(suspend=True)))
