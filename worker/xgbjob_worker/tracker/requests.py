"""The tracker's answers to its ranks. `protocol.py` has the messages, and says what each status means."""

from collections.abc import Callable
from http import HTTPStatus
from typing import TypeVar

from pydantic import ValidationError

from xgbjob_api.protocol.report import RAN_OUT, Failure, Report, UnhealthyWorker
from xgbjob_worker import log_tails
from xgbjob_worker.checkpoint.archive import unpack
from xgbjob_worker.checkpoint.margins import MarginIndex
from xgbjob_worker.errors import JobError
from xgbjob_worker.http import Request, Response
from xgbjob_worker.protocol import (
    LONG_POLL_SECONDS,
    RANK_HEADER,
    ROUTE_PREFIX,
    TRACKER_HEADER,
    Dismissed,
    Handover,
    HeartbeatRequest,
    LoadResult,
    NextStep,
    Place,
    RankId,
    TaskResult,
)
from xgbjob_worker.tracker.job import TrackedJob
from xgbjob_worker.tracker.membership import RankState

T = TypeVar("T")

PROGRESS_SECONDS = 0.2
"""The time between rank 0's heartbeats, which carry the round."""
MARGIN_ROUTES = frozenset({"offer_margins", "add_margins", "find_margins", "read_margins", "release_margins"})


class OutOfDate(Exception):
    """The request belongs to another tracker, or to a generation that is over."""


class RankRequest:
    """One request of a rank. Each route is a method, which returns the answer, or None for "not yet".

    A kind of job adds routes, or takes some away, in a subclass.
    """

    ROUTES = MARGIN_ROUTES | frozenset({
        "heartbeat", "assignment", "uploaded", "frozen", "freeze", "offer", "gather", "step", "loaded",
        "handover", "join", "journal", "decline", "start", "segment", "output", "model", "finish", "fail",
        "notice", "stopped",
        "log", "rounds", "bins", "room", "champion",
    })  # fmt: skip
    UNLOCKED = MARGIN_ROUTES | frozenset(
        {"uploaded", "loaded", "rounds", "journal", "decline", "segment", "output", "champion"}
    )
    """The routes that may be slow, and so take the job's lock themselves. The others run under it."""

    _sender: RankState

    def __init__(self, job: TrackedJob, request: Request) -> None:
        self._job = job
        self._request = request
        self._route = request.path.removeprefix(ROUTE_PREFIX)
        self._body = request.body

    def respond(self) -> Response:
        """Runs the route, and turns its answer or its error into a status."""
        if self._route not in self.ROUTES:
            return Response(HTTPStatus.NOT_FOUND)
        try:
            answer = self._run()
        except ValidationError as error:
            return Response(HTTPStatus.BAD_REQUEST, str(error).encode())
        except Dismissed as dismissal:
            return Response(HTTPStatus.GONE, str(dismissal).encode())
        except OutOfDate:
            return Response(HTTPStatus.CONFLICT)
        except JobError as error:
            self._job.fail(error.failure)
            return Response(HTTPStatus.CONFLICT)
        except OSError as error:  # The server would take it for a caller that has hung up.
            raise RuntimeError(f"The tracker's storage is out of service: {error}") from error
        return Response(HTTPStatus.NO_CONTENT) if answer is None else Response(HTTPStatus.OK, answer)

    def heartbeat(self) -> bytes:
        """Records a heartbeat, and answers with the rank's instructions once they change, or in a moment."""
        job, sender, heartbeat = self._job, self._sender, HeartbeatRequest.model_validate_json(self._body)
        is_first = job.generations.is_first(sender)
        new_activity = is_first and heartbeat.activity != sender.heartbeat.activity
        new_preload = heartbeat.preload != sender.heartbeat.preload
        sender.record(heartbeat, job.clock.now)
        if new_activity or new_preload:
            job.advance()
        seconds = min(PROGRESS_SECONDS if is_first else LONG_POLL_SECONDS, job.stall_timeout / 5)
        self._wait(lambda: job.instructions(sender) != heartbeat.instructions, seconds)
        return job.instructions(sender).encode()

    def assignment(self) -> bytes:
        """Says what the job is."""
        return self._job.assignment.encode().encode()

    def uploaded(self, name: str, start: str, end: str) -> bytes | None:
        """Answers with a range of one part of the upload, or of its index, once all of it is stored."""
        with self._job.lock:
            if not self._wait(lambda: not self._job.uploads.missing):
                return None
        return self._job.uploads.read(name, int(start), int(end))

    def frozen(self, key: str, rank: str) -> bytes | None:
        """Answers with `=` and a frozen value. If there is none, rank 0 gets nothing, and the others wait."""
        values = self._job.stored.frozen
        if int(rank) == 0 and key not in values:
            return b""
        return b"=" + values[key] if self._wait(lambda: key in values) else None

    def freeze(self, key: str) -> bytes:
        """Keeps the first value that is sent for this key, for the rest of the job."""
        if key not in self._job.stored.frozen:
            self._job.stored.frozen[key] = self._body
            self._job.store()
            self._job.changed.notify_all()
        return b""

    def offer(self, key: str, rank: str, world: str) -> bytes:
        """Takes the sender's value for a `gather`."""
        if self._job.exchange.add(int(world), key, int(rank), self._body):
            self._job.changed.notify_all()
        return b""

    def gather(self, key: str, world: str) -> bytes | None:
        """Answers with the values that all ranks have offered for this key."""
        return self._wait(lambda: self._job.exchange.gathered(int(world), key))

    def step(self) -> bytes:
        """Notes what the sender is about to do, for the supervisor to hear of before it can be killed."""
        sender = self._sender
        sender.step = NextStep.model_validate_json(self._body)
        alike = [r for r in self._job.membership.current if r.step and r.step.step == sender.step.step]
        if alike[:1] == [sender]:  # One report for each rank would take quadratic time.
            self._job.advance()
        return b""

    def room(self, world: str) -> bytes | None:
        """Takes a `step`, and answers unless that world is too small for the job, which will then grow."""
        membership = self._job.membership
        self._sender.step = NextStep.model_validate_json(self._body)
        self._job.advance()
        return (
            b"" if self._wait(lambda: membership.world == int(world) and not membership.is_too_few) else None
        )

    def loaded(self) -> bytes:
        """Notes that the sender has read its shard, and opens the storage that its fingerprint names."""
        loaded = LoadResult.model_validate_json(self._body)
        if self._job.ending.begun:  # Opening probes the output, and we may be stopped before that is done.
            raise OutOfDate
        self._job.kind.open_storage(loaded.fingerprint)
        with self._job.lock:
            self._sender.loaded = loaded
        return b""

    def handover(self) -> bytes:
        """Notes that the sender is outside any generation, and answers with the rounds that we hold."""
        job, sender, handover = self._job, self._sender, Handover.model_validate_json(self._body)
        sender.waiting_in, sender.has_unsent_rounds = None, handover.round > job.storage.round
        cause = f"{sender.name} left: {handover.error or 'it was told to'}"
        if job.generations.includes(sender):
            job.end_generation(cause)
        job.stored.fruitless.note_error(cause)
        job.advance()
        return str(job.storage.round).encode()

    def notice(self, seconds: str) -> bytes:
        """Notes that the sender has had SIGTERM, and can train on for so long."""
        self._require_generation()
        self._job.generations.note_notice(self._sender, float(seconds), self._job.clock.now)
        self._job.advance()
        return b""

    def stopped(self) -> bytes | None:
        """Notes that the sender has stopped for a changeover, and answers once its generation is over."""
        job, sender = self._job, self._sender
        if job.generations.includes(sender):
            job.generations.note_stop(sender, job.clock.now)
            job.advance()
        return b"" if self._wait(lambda: not job.generations.includes(sender)) else None

    def join(self, rank: str, world: str) -> bytes | None:
        """Notes that the sender is ready, and answers with the next generation once that starts."""
        job, sender = self._job, self._sender
        if not job.generations.includes(sender):
            sender.waiting_in, sender.has_unsent_rounds = Place(rank=int(rank), world=int(world)), False
            job.advance()
        running = self._wait(lambda: job.generations.includes(sender) and job.generations.current)
        return running.generation.encode() if running else None

    def rounds(self) -> bytes:
        """Answers with the finished rounds so far, for a rank that gets ready ahead of its generation."""
        checkpoints = self._job.storage.checkpoints
        if checkpoints is None:
            raise OutOfDate
        return checkpoints.archive()

    def bins(self, binning: str) -> bytes:
        """Keeps the bins if the request has them, or else answers with those that we hold, if any."""
        if self._body:
            self._job.exchange.bins[binning] = self._body
            return b""
        return self._job.exchange.bins.get(binning, b"")

    def journal(self) -> bytes:
        """Answers with the finished rounds that the generation starts from."""
        self._require_generation()
        return self._job.storage.journal()

    def decline(self) -> bytes:
        """Notes why the ranks will not resume from the rounds that release 0.1.0 stored."""
        self._require_generation()
        self._job.storage.decline_former(self._body.decode())
        return b""

    def start(self, done: str) -> bytes:
        """Notes how many rounds the generation starts with."""
        self._require_generation()
        self._job.note_start(int(done))
        return b""

    def segment(self) -> bytes:
        """Adds rounds to the journal. While a generation runs, only its own ranks may."""
        (segment,), _ = unpack(self._body)
        with self._job.lock:
            self._admit(self._sender.identity)  # It may have been replaced meanwhile.
            if self._job.generations.current:
                self._require_generation()
            self._job.storage.add(segment)
        return b""

    def offer_margins(self) -> bytes:
        """Answers with the name of the set that the sender's parts belong to, unless they are not wanted.

        Those that come after their generation has ended still count, until the next one starts.
        """
        generations, margins = self._job.generations, self._job.storage.margins
        with self._job.lock:
            running = generations.current
            if margins is None or (running and not generations.includes(self._sender)):
                return b""
            generation = running.generation.number if running else generations.ended
        offer = MarginIndex.model_validate_json(self._body)
        return margins.offer(generation, self._sender.identity.rank, offer).encode()

    def add_margins(self, name: str, part: str) -> bytes:
        """Takes a part that was offered. An empty answer says that the rest is not wanted."""
        margins, rank = self._job.storage.margins, self._sender.identity.rank
        return b"more" if margins and margins.add(name, rank, int(part), self._body) else b""

    def find_margins(self, upto: str, skip: str = "") -> bytes:
        """Answers with the index of the newest set of at most so many rounds, if there is one."""
        margins = self._job.storage.margins
        index = margins.find(self._sender.identity.rank, int(upto), skip.split(",")) if margins else None
        return index.encode() if index else b""

    def read_margins(self, name: str, part: str) -> bytes:
        """Answers with a part's row numbers, or with the ranges of its values that the request lists."""
        margins = self._job.storage.margins
        return margins.read(name, self._sender.identity.rank, int(part), self._body) if margins else b""

    def release_margins(self) -> bytes:
        """Notes that the sender has read all that it needs."""
        if margins := self._job.storage.margins:
            margins.release(self._sender.identity.rank)
        return b""

    def output(self, name: str) -> bytes:
        """Stages a file of the job's output."""
        self._require_generation()
        self._job.storage.stage(name, self._body)
        return b""

    def champion(self) -> bytes:
        """Answers with the model that the generation's is to be compared with."""
        with self._job.lock:
            self._require_generation()
            generation = self._job.generations.ended + 1
        assert self._job.storage.promoter
        return self._job.storage.promoter.champion(generation)

    def model(self) -> bytes:
        """Takes the finished model."""
        self._require_generation()
        self._job.storage.take_model(self._body)
        return b""

    def finish(self) -> None:
        """Takes the sender's result. The only answer is its dismissal, once the job has ended."""
        self._require_generation()
        if self._sender.result is None:
            self._sender.result = TaskResult.model_validate_json(self._body)
            self._job.advance()
        self._wait(lambda: not self._job.generations.includes(self._sender))

    def fail(self) -> None:
        """Fails the job. The only answer is the sender's dismissal.

        An elastic job may have run out only because it had shrunk, which its supervisor judges.
        """
        job, failure = self._job, Failure.model_validate_json(self._body)
        if job.directive.active is not None and failure.reason in RAN_OUT:
            worker = self._sender.worker
            job.membership.mark_unhealthy(UnhealthyWorker(**dict(worker), **dict(failure)))
            job.advance()
        else:
            self._fail_job(failure)

    def log(self) -> bytes:
        """Keeps lines of the sender's output. It needs no admission: a replaced worker's last are welcome."""
        self._job.logs.add(log_tails.parse(self._body), urgent="last" in self._request.query)
        return b""

    def _run(self) -> bytes | None:
        job, headers = self._job, self._request.headers
        if self._route == "log":
            return self.log()
        # A rank learns which tracker it is talking to from its heartbeat.
        if self._route not in ("heartbeat", "assignment") and headers.get(TRACKER_HEADER) != job.tracker_id:
            raise OutOfDate
        identity = RankId.model_validate_json(headers.get(RANK_HEADER, ""))
        route: Callable[..., bytes | None] = getattr(self, self._route)
        with job.lock:
            self._admit(identity)
            if self._route not in self.UNLOCKED:
                return route(**self._request.query)
        return route(**self._request.query)

    def _admit(self, identity: RankId) -> None:
        """Finds or adds the sender among the job's ranks, or raises Dismissed."""
        job = self._job
        self._dismiss_if_ended()
        known = job.membership.find(identity)
        self._sender = job.membership.admit(identity, job.clock.now)
        if self._sender is not known:
            job.advance()

    def _fail_job(self, failure: Failure) -> None:
        self._job.fail(failure)
        self._wait(lambda: False)

    def _wait(self, answer: Callable[[], T], seconds: float = LONG_POLL_SECONDS) -> T:
        """Lets go of the lock until there is an answer or the time is up, and returns what there is then."""
        self._job.changed.wait_for(lambda: self._job.ending.final or answer(), seconds)
        self._dismiss_if_ended()
        return answer()

    def _dismiss_if_ended(self) -> None:
        if final := self._job.ending.final:
            raise Dismissed(self._dismissal(final))

    def _dismissal(self, final: Report) -> str:
        """What the sender is told of how the job ended."""
        return f"The job has failed: {final.failure.message}" if final.failure else "The job is done"

    def _require_generation(self) -> None:
        """Raises OutOfDate unless the sender is in the running generation."""
        with self._job.lock:
            if not self._job.generations.includes(self._sender):
                raise OutOfDate
