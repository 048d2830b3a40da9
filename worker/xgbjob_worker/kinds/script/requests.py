"""The further requests of a rank that is a script's agent."""

import contextlib
import json
from collections.abc import Iterator

from xgbjob_api.protocol.report import Failure, UnhealthyWorker
from xgbjob_api.reasons import Reason
from xgbjob_worker.checkpoint.files import reading
from xgbjob_worker.kinds.script.exits import Exits
from xgbjob_worker.kinds.script.messages import Exit, Verdict
from xgbjob_worker.kinds.script.tracker import ScriptState
from xgbjob_worker.tracker.membership import RankState
from xgbjob_worker.tracker.requests import RankRequest

_STORAGE = {"checkpoint_names", "checkpoint_read", "checkpoint_write", "checkpoint_delete"}


class ScriptRequest(RankRequest):
    ROUTES = RankRequest.ROUTES | _STORAGE | {"checkpoint_trouble", "exited", "verdict", "abandon"}
    SLOW = RankRequest.SLOW | _STORAGE

    def checkpoint_names(self) -> bytes:
        with self._script.folder_lock, reading():
            return json.dumps(self._script.checkpoints.names()).encode()

    def checkpoint_read(self, name: str) -> bytes:
        with reading():
            return self._script.checkpoints.folder.read(name)

    def checkpoint_write(self, name: str) -> bytes:
        with self._changing() as writer:
            return b"stored" if self._script.write(name, self._body, *writer) else b""

    def checkpoint_delete(self, name: str) -> bytes:
        with self._changing() as writer, contextlib.suppress(OSError):
            self._script.checkpoints.delete(name, *writer)
        return b""

    def checkpoint_trouble(self) -> bytes:
        self._script.note_trouble("file", self._body.decode(errors="replace"))
        self._job.advance()
        return b""

    def exited(self) -> bytes:
        """The answer says whether the worker should crash as its script did."""
        job, ended = self._job, Exit.model_validate_json(self._body)
        if fatal := self._exits().add(ended, job.now):
            job.generations.end(ended.sentence, job.now)
        job.advance()
        return b"crash" if fatal else b""

    def verdict(self, quiet: str) -> bytes:
        """Empty until the script has succeeded or crashed here. Other endings end the start or the job."""
        job, exits = self._job, self._exits()
        self._script.quiet[self._sender.identity.index] = float(quiet)

        def settled() -> bool:
            if not job.generations.includes(self._sender):
                return True
            return exits.succeeded(job.now) or self._cause(exits) is not None

        self._wait(settled)
        self._require_membership()
        if exits.succeeded(job.now):
            return Verdict(seen=self._script.seen).encode()
        if (cause := self._cause(exits)) is None:
            self._blame_if_stalled(exits)
        elif cause.by_signal and cause.worker == self._sender.identity.index:
            return Verdict(killed=cause).encode()
        elif cause.by_signal:
            self._wait(lambda: not job.generations.includes(self._sender))
        else:
            job.fail(Failure(reason=Reason.SCRIPT_FAILED, message=cause.sentence))
            self._wait(lambda: False)
        return b""

    def abandon(self) -> bytes:
        job = self._job
        if job.generations.includes(self._sender):
            job.generations.end(f"{self._sender.name} has stopped its script", job.now)
            job.advance()
        return b""

    @property
    def _script(self) -> ScriptState:
        assert self._job.script
        return self._job.script

    def _exits(self) -> Exits:
        self._require_membership()
        running = self._job.generations.current
        assert running
        return self._script.exits(running.generation.number, len(running.members))

    def _still_running(self, exits: Exits) -> list[RankState]:
        running, each = self._job.generations.current, self._script.processes
        assert running
        unfinished = {rank // each for rank in range(exits.size) if rank not in exits.by_rank}
        return [running.members[index] for index in sorted(unfinished)]

    def _cause(self, exits: Exits) -> Exit | None:
        if not exits.by_rank:
            return None
        return exits.cause(min((member.heard for member in self._still_running(exits)), default=0))

    def _blame_if_stalled(self, exits: Exits) -> None:
        job, quiet = self._job, self._script.quiet
        if (
            job.watches_script
            and len(quiet) == job.membership.world
            and min(quiet.values()) > job.stall_timeout
        ):
            for member in self._still_running(exits)[:1]:
                index, attempt = member.identity.index, member.identity.attempt
                message = f"{member.name} is stuck: the script has printed nothing for {job.stall_timeout} s"
                job.membership.blame(
                    UnhealthyWorker(index=index, attempt=attempt, reason=Reason.STALLED, message=message)
                )
                job.advance()

    @contextlib.contextmanager
    def _changing(self) -> Iterator[tuple[int, int]]:
        """Gives the sender's index and generation. One that runs has taken the folder as it is, and only
        its own members may change it.
        """
        generations = self._job.generations
        with self._script.folder_lock:
            with self._job.lock:
                if generations.current:
                    self._require_membership()
                generation = generations.ended + bool(generations.current)
            yield self._sender.identity.index, generation
        with self._job.lock:
            self._job.advance()
