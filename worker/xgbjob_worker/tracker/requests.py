"""What each request of a rank does. A method returns the answer, or None for "not yet"."""

from collections.abc import Callable
from typing import TypeVar

from xgbjob_api.protocol.report import Failure
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.protocol import (
    LONG_POLL_SECONDS,
    Dismissed,
    Handover,
    HeartbeatRequest,
    LoadResult,
    RankId,
    TaskResult,
)
from xgbjob_worker.tracker.job import Job

T = TypeVar("T")

PROGRESS_SECONDS = 0.2
"""The time between rank 0's pulses, which carry the round."""


class OutOfDate(Exception):
    """The request belongs to another tracker, or to a generation that is over."""


class RankRequest:
    ROUTES = frozenset({
        "heartbeat", "assignment", "frozen", "freeze", "offer", "gather", "loaded",
        "handover", "join", "journal", "decline", "segment", "output", "model", "finish", "fail",
    })  # fmt: skip
    SLOW = frozenset({"loaded", "journal", "decline", "output"})
    """These take the lock themselves, and let go of it for their slow part."""

    def __init__(self, job: Job, identity: RankId, body: bytes) -> None:
        self._job = job
        self._body = body
        with job.lock:
            self._dismiss_if_final()
            known = job.membership.ranks.get(identity.rank)
            self._sender = job.membership.hear(identity, job.now)
            if self._sender is not known:
                job.advance()

    def answer(self, route: str, query: dict[str, str]) -> bytes | None:
        handler: Callable[..., bytes | None] = getattr(self, route)
        if route in self.SLOW:
            return handler(**query)
        with self._job.lock:
            return handler(**query)

    def heartbeat(self) -> bytes:
        job, sender, heartbeat = self._job, self._sender, HeartbeatRequest.model_validate_json(self._body)
        news = sender.identity.rank == 0 and heartbeat.activity != sender.heartbeat.activity
        sender.take(heartbeat, job.now)
        if news:
            job.advance()
        seconds = min(
            PROGRESS_SECONDS if sender.identity.rank == 0 else LONG_POLL_SECONDS, job.stall_timeout / 5
        )
        self._wait(lambda: job.instructions(sender) != heartbeat.instructions, seconds)
        return job.instructions(sender).encode()

    def assignment(self) -> bytes:
        return self._job.assignment.encode().encode()

    def frozen(self, key: str) -> bytes | None:
        values = self._job.memory.frozen
        if self._sender.identity.rank == 0 and key not in values:
            return b""
        return b"=" + values[key] if self._wait(lambda: key in values) else None

    def freeze(self, key: str) -> bytes:
        if key not in self._job.memory.frozen:
            self._job.memory.frozen[key] = self._body
            self._job.remember()
            self._job.changed.notify_all()
        return b""

    def offer(self, key: str, world: str) -> bytes:
        if self._job.offers.add(int(world), key, self._sender.identity.rank, self._body):
            self._job.changed.notify_all()
        return b""

    def gather(self, key: str, world: str) -> bytes | None:
        return self._wait(lambda: self._job.offers.gathered(int(world), key))

    def loaded(self) -> bytes:
        loaded = LoadResult.model_validate_json(self._body)
        self._job.open(loaded.fingerprint)
        with self._job.lock:
            self._sender.loaded = loaded
        return b""

    def handover(self) -> bytes:
        job, sender, handover = self._job, self._sender, Handover.model_validate_json(self._body)
        sender.waiting_in, sender.ahead = 0, handover.round > job.round
        if job.generations.includes(sender):
            job.generations.end(f"{sender.name} left: {handover.error or 'it was told to'}", job.now)
        job.advance()
        return str(job.round).encode()

    def join(self, world: str) -> bytes | None:
        job, sender = self._job, self._sender
        if not job.generations.includes(sender):
            sender.waiting_in, sender.ahead = int(world), False
            job.advance()
        running = self._wait(lambda: job.generations.includes(sender) and job.generations.current)
        return running.generation.encode() if running else None

    def journal(self) -> bytes:
        with self._job.lock:
            self._require_membership()
        assert self._job.writer
        return self._job.former_journal() or self._job.writer.archive()

    def decline(self) -> bytes:
        with self._job.lock:
            self._require_membership()
        self._job.decline_former(self._body.decode())
        return b""

    def segment(self) -> bytes:
        # A running generation has taken the journal as it is, and only its own members may add to it.
        if self._job.generations.current:
            self._require_membership()
        assert self._job.writer
        self._job.writer.add(Segment.decode(self._body))
        return b""

    def output(self, name: str) -> bytes:
        with self._job.lock:
            self._require_membership()
        assert self._job.output
        self._job.output.write(name, self._body)
        return b""

    def model(self) -> bytes:
        self._require_membership()
        self._job.model = self._body
        return b""

    def finish(self) -> None:
        self._require_membership()
        if self._sender.outcome is None:
            self._sender.outcome = TaskResult.model_validate_json(self._body)
            self._job.advance()
        self._wait(lambda: not self._job.generations.includes(self._sender))

    def fail(self) -> None:
        self._job.fail(Failure.model_validate_json(self._body))
        self._wait(lambda: False)

    def _wait(self, answer: Callable[[], T], seconds: float = LONG_POLL_SECONDS) -> T:
        self._job.changed.wait_for(lambda: self._job.final or answer(), seconds)
        self._dismiss_if_final()
        return answer()

    def _dismiss_if_final(self) -> None:
        if final := self._job.final:
            raise Dismissed(
                f"The job has failed: {final.failure.message}" if final.failure else "The job is done"
            )

    def _require_membership(self) -> None:
        if not self._job.generations.includes(self._sender):
            raise OutOfDate
