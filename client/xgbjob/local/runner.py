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
    """Other threads only queue callbacks. All state belongs to the thread that iterates `statuses`."""

    def __init__(self, node: LocalNode, config: JobConfig, pace: float = 1, log: Log | None = None) -> None:
        """`pace` is the time between two looks at the round. Milestones arrive at once."""
        self._node = node
        self._token = config.token
        self._job = config.job
        self._pace = pace
        self._processes = Processes(node, config, log)
        self._news: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._poll: TrackerPoll | None = None
        self._report: Report | None = None
        self._silent_for = 0.0
        self._refusal: Failure | None = None

    @property
    def report(self) -> Report | None:
        """The current tracker's latest."""
        return self._report

    def suspend(self) -> None:
        """Asks for a checkpoint and an end. Safe in a signal handler and from any thread."""
        self._news.put(self._suspend)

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
                self._await_news(decision.recheck_in)
        finally:
            self._direct(None)
        self._processes.close()

    def _observe(self) -> Observation:
        return Observation(
            now=datetime.now(UTC),
            replicas=self._processes.replicas,
            report=self._report,
            silent_for=self._silent_for,
            terminal_error=self._refusal,
            local=True,
        )

    def _apply(self, decision: Decision) -> None:
        if decision.status.ledger.tracker != self._job.status.ledger.tracker:
            self._direct(None)
            self._report, self._silent_for = None, 0
        self._job = self._job.replace(status=decision.status)
        for replica in decision.stop:
            self._processes.stop(replica)
        for replica_id in decision.start:
            self._processes.start(replica_id)
        self._direct(decision.directive if self._tracker_listens() else None)

    def _tracker_listens(self) -> bool:
        """All attempts share a socket, so an answer is the current one's only once the others are dead."""
        current = ReplicaId(Role.TRACKER, 0, self._job.status.ledger.tracker)
        replicas = self._processes.replicas
        alive = [(m.id, m.state) for m in replicas if m.id.role is Role.TRACKER and not m.gone]
        return alive == [(current, ReplicaState.RUNNING)]

    def _direct(self, directive: Directive | None) -> None:
        if self._poll and self._poll.directive != directive:
            self._poll.close()
            self._poll = None
        if directive and not self._poll:
            self._poll = TrackerPoll(self._node.port, self._token, directive, self._pace, self._queue_report)
            self._poll.start()

    def _await_news(self, seconds: float | None) -> None:
        began = time.monotonic()
        news = []
        with contextlib.suppress(Empty):
            news.append(
                self._news.get(timeout=_LONGEST_STEP if seconds is None else min(seconds, _LONGEST_STEP))
            )
            while True:
                news.append(self._news.get_nowait())
        if self._poll:  # The cap leaves out time for which this process was stopped, as by Ctrl-Z.
            self._silent_for += min(time.monotonic() - began, _LONGEST_STEP)
        for take_in in news:
            take_in()

    def _queue_report(self, poll: TrackerPoll, report: Report) -> None:
        self._news.put(partial(self._hear, poll, report))

    def _hear(self, poll: TrackerPoll, report: Report) -> None:
        if poll is self._poll:
            self._report, self._silent_for = report, 0

    def _watch_node(self) -> None:
        for event in self._node.events():
            self._news.put(partial(self._processes.note, event))
        self._news.put(self._give_up)

    def _give_up(self) -> None:
        message = "the process that starts the tracker and the workers has ended: run again to resume"
        self._refusal = Failure(reason=Reason.RUNNER_BROKEN, message=message)

    def _suspend(self) -> None:
        spec = self._job.spec
        self._job = self._job.replace(spec=spec.replace(run_policy=spec.run_policy.replace(suspend=True)))
