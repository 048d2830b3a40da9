"""The tracker's answers to a script's agents, beyond those that every rank gets."""

import contextlib
import json
from collections.abc import Iterator

from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_worker.checkpoint.files import reading
from xgbjob_worker.http import Request
from xgbjob_worker.kinds.script.exits import Exits
from xgbjob_worker.kinds.script.messages import Exit, Verdict
from xgbjob_worker.kinds.script.state import ScriptState
from xgbjob_worker.tracker import watchdog
from xgbjob_worker.tracker.job import TrackedJob
from xgbjob_worker.tracker.membership import RankState
from xgbjob_worker.tracker.requests import RankRequest

_STORAGE = {"checkpoint_names", "checkpoint_read", "checkpoint_write", "checkpoint_delete"}


class ScriptRequest(RankRequest):
    """One request of a script's agent."""

    ROUTES = RankRequest.ROUTES | _STORAGE | {"checkpoint_error", "exited", "verdict", "abandon"}
    UNLOCKED = RankRequest.UNLOCKED | _STORAGE

    def __init__(self, job: TrackedJob, request: Request, script: ScriptState) -> None:
        super().__init__(job, request)
        self._script = script

    def checkpoint_names(self) -> bytes:
        """Lists the stored checkpoint files, oldest first."""
        with self._script.folder_lock, reading():
            return json.dumps(self._script.checkpoints.names()).encode()

    def checkpoint_read(self, name: str) -> bytes:
        with reading():
            return self._script.checkpoints.folder.read(name)

    def checkpoint_write(self, name: str) -> bytes:
        """Stores a checkpoint file. The answer is empty if that failed."""
        with self._changing_checkpoints() as writer:
            return b"stored" if self._script.write(name, self._body, *writer) else b""

    def checkpoint_delete(self, name: str) -> bytes:
        with self._changing_checkpoints() as writer, contextlib.suppress(OSError):
            self._script.checkpoints.delete(name, *writer)
        return b""

    def checkpoint_error(self) -> bytes:
        """Puts into the job's status why the agent cannot send a checkpoint file."""
        self._script.note_checkpoint_error("file", self._body.decode(errors="replace"))
        self._job.advance()
        return b""

    def exited(self) -> bytes:
        """Records the exit of a process. The answer says whether the worker should crash as it did."""
        job, ended = self._job, Exit.model_validate_json(self._body)
        if fatal := self._exits().add(ended, job.clock.now):
            job.end_generation(ended.message)
        job.advance()
        return b"crash" if fatal else b""

    def verdict(self, quiet: str) -> bytes:
        """Says that the script has succeeded or has crashed on this worker, and until then nothing.

        Any other ending ends the generation or the job. `quiet` is the seconds since the script last printed.
        """
        job, exits = self._job, self._exits()
        self._script.quiet[self._sender.identity.index] = float(quiet)

        def decided() -> bool:
            if not job.generations.includes(self._sender):
                return True
            return exits.succeeded(job.clock.now) or self._cause(exits) is not None

        self._wait(decided)
        self._require_generation()
        if exits.succeeded(job.clock.now):
            return Verdict(seen=self._script.seen).encode()
        if (cause := self._cause(exits)) is None:
            self._replace_worker_if_stalled(exits)
        elif cause.by_signal and cause.worker == self._sender.identity.index:
            return Verdict(killed=cause).encode()
        elif cause.by_signal:
            self._wait(lambda: not job.generations.includes(self._sender))
        else:
            self._fail_job(Failure(reason=Reason.SCRIPT_FAILED, message=cause.message))
        return b""

    def abandon(self) -> bytes:
        """Ends the generation, since the sender has stopped its script."""
        job = self._job
        if job.generations.includes(self._sender):
            job.end_generation(f"{self._sender.name} has stopped its script")
            job.advance()
        return b""

    def _exits(self) -> Exits:
        """The exits so far in the sender's generation. Raises OutOfDate if that is over."""
        self._require_generation()
        running = self._job.generations.current
        assert running
        return self._script.exits(running.generation.number, len(running.ranks))

    def _still_running(self, exits: Exits) -> list[RankState]:
        """The agents that have a process which has not exited."""
        running, each = self._job.generations.current, self._script.processes
        assert running
        unfinished = {rank // each for rank in range(exits.size) if rank not in exits.by_rank}
        return [running.ranks[index] for index in sorted(unfinished)]

    def _cause(self, exits: Exits) -> Exit | None:
        if not exits.by_rank:
            return None
        return exits.cause(min((agent.heard_at for agent in self._still_running(exits)), default=0))

    def _replace_worker_if_stalled(self, exits: Exits) -> None:
        """Marks the first running worker unhealthy, if the script has been quiet for too long on all."""
        job, quiet = self._job, self._script.quiet
        all_quiet = len(quiet) == job.membership.world and min(quiet.values()) > job.stall_timeout
        if job.directive.watch_script and all_quiet and (running := self._still_running(exits)):
            what = f"is stuck: the script has printed nothing for {job.stall_timeout} s"
            job.membership.mark_unhealthy(watchdog.worker_of(running[0], Reason.STALLED, what))
            job.advance()

    @contextlib.contextmanager
    def _changing_checkpoints(self) -> Iterator[tuple[int, int]]:
        """Holds the checkpoint folder for a change, and gives the sender's index and generation.

        A running generation has taken the folder as it is, so only its own ranks may change it.
        """
        generations = self._job.generations
        with self._script.folder_lock:
            with self._job.lock:
                if generations.current:
                    self._require_generation()
                generation = generations.ended + bool(generations.current)
            yield self._sender.identity.index, generation
        with self._job.lock:
            self._job.advance()
