"""The life of one XGBoost process: load a shard once, then join generation after generation.

A rank outlives its peers and its tracker. Whenever a generation ends, it gives the tracker its finished
rounds, keeps its data, and waits for the next one. If it is stuck in a collective call, it does the same from
another thread, and its process restarts.

It has seven threads. Each writes only its own state, which the others read:

| thread     | class       | writes                                          |
| ---------- | ----------- | ----------------------------------------------- |
| main       | `Rank`      | `CurrentWork`: the task, its group and progress |
| heartbeat  | `Heartbeat` | the tracker's latest instructions               |
| watchdog   | `Watchdog`  | its own timers                                  |
| log        | `LogSender` | how much of its output has been sent            |
| signals    | `Shutdown`  | whether SIGTERM has come                        |
| notice     | `Notice`    | whether its time after SIGTERM is up            |
| preloader  | `Preloader` | the shard for a new number of ranks             |
"""

import contextlib
import logging
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

import xgboost
from xgboost.core import XGBoostError

from xgbjob_api.protocol.launch import EXIT_DISMISSED, GRACE_SECONDS, Assignment, WorkerLaunch
from xgbjob_worker.checkpoint.archive import pack
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.errors import JobError, gist
from xgbjob_worker.protocol import Activity, Dismissed, Generation, Handover, Place, RankId, TaskResult
from xgbjob_worker.rank.device import Device
from xgbjob_worker.rank.failures import failure_of
from xgbjob_worker.rank.heartbeat import Heartbeat, peak_memory
from xgbjob_worker.rank.log_sender import LogSender
from xgbjob_worker.rank.notice import Notice
from xgbjob_worker.rank.plugin import RankPlugin
from xgbjob_worker.rank.preloader import Preloader
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.room import room_of
from xgbjob_worker.rank.shutdown import EXIT_RESTART, Shutdown
from xgbjob_worker.rank.steps import Steps
from xgbjob_worker.rank.task import RankContext, Task
from xgbjob_worker.rank.tracker_client import Interrupted, TrackerPeers, route
from xgbjob_worker.rank.tracker_view import TrackerView
from xgbjob_worker.rank.watchdog import CurrentWork, Watchdog
from xgbjob_worker.storage.uploaded import INDEX, UploadedTree, UploadIndex, mounted

log = logging.getLogger(__name__)

RESCUE_SECONDS = 10
"""How long a stuck rank may take to pass on what it holds, before it restarts without."""


def claim_scratch(scratch: Path, local_rank: int, *, restarted: bool) -> tuple[Path, Path | None]:
    """Makes a rank's empty folder on the scratch disk. Also returns what its last process left, if any.

    What a worker finds at its start may be another job's, if a template gives it a disk that outlives pods.
    """
    own, aside = scratch / f"rank-{local_rank}", scratch / f"rank-{local_rank}.left"
    shutil.rmtree(aside, ignore_errors=True)
    if not restarted:
        shutil.rmtree(own, ignore_errors=True)
    left = own.replace(aside) if restarted and own.exists() else None
    own.mkdir(parents=True, exist_ok=True)
    return own, left


@contextlib.contextmanager
def _optional(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.info("The rank could not %s: %r", what, error)


class Rank:
    """Runs a job's task in this process, in every generation until the tracker dismisses it."""

    def __init__(
        self,
        launch: WorkerLaunch,
        local_rank: int,
        plugin: RankPlugin,
        restart: Callable[[], NoReturn] | None = None,
        *,
        restarted: bool = False,
    ) -> None:
        """A rank that has no launcher needs `restart`, which replaces its process if it gets stuck."""
        self._restarted = restarted
        self._launch = launch
        self._local_rank = local_rank
        self._rank = launch.index * launch.ranks + local_rank
        self._plugin = plugin
        identity = RankId(
            index=launch.index,
            attempt=launch.attempt,
            ranks_per_worker=launch.ranks,
            rank=self._rank,
            pid=os.getpid(),
        )
        self._tracker = plugin.connect(identity)
        self._log = LogSender(self._tracker)
        self._work = CurrentWork()
        self._shutdown = Shutdown(self._rank, self._finish, restart)
        grace = GRACE_SECONDS if launch.grace_seconds is None else launch.grace_seconds
        self._notice = Notice(self._tracker, self._work, grace)
        self._preloader = Preloader(self._tracker, self._work, self._peers)
        self._wake = threading.Event()
        """Wakes a rank that has nothing to do, when its instructions change or a signal comes."""

    def run(self) -> NoReturn:
        """Starts the other threads and works on this one, which must be the main thread."""
        watchdog = Watchdog(
            self._work, self._must_leave, self._plugin.stuck_seconds, on_gpu=bool(self._launch.gpus)
        )
        heartbeat = Heartbeat(
            self._tracker, self._work.progress, watchdog.work_seconds, on_change=self._on_instructions
        )
        self._shutdown.listen(self._on_signal)
        self._shutdown.start(self._notice.run)
        self._shutdown.start(self._preloader.run)
        self._shutdown.start(heartbeat.run)
        self._shutdown.start(lambda: self._watch(watchdog))
        self._shutdown.run(self._run_task)

    def _watch(self, watchdog: Watchdog) -> int:
        """Runs the watchdog. Before a restart, it gives the rank some time to rescue its work."""
        if (code := watchdog.run()) == EXIT_RESTART:
            rescue = threading.Thread(target=self._rescue, daemon=True)
            rescue.start()
            rescue.join(RESCUE_SECONDS)
        return code

    def _rescue(self) -> None:
        """Does for a stuck main thread what it would do after a generation. None of it has to succeed."""
        task, group = self._work.task, self._work.group
        assert task
        error = group and group.communicator and group.communicator.error
        cause, tracker_id = gist(error or "it is stuck, and restarts"), self._tracker.instructions.tracker
        with _optional("hand over its rounds"):
            self._hand_over(task.rounds_when_stuck, task.round, tracker_id, cause)
        with _optional("save its margins"):
            task.save_for_restart()

    def _on_instructions(self) -> None:
        self._wake.set()
        self._log.wake()
        self._preloader.wake()

    def _on_signal(self, number: int) -> None:
        self._notice.give(number)
        self._wake.set()

    def _must_leave(self) -> bool:
        """Whether the rank is to exit. After SIGTERM it may stay in its generation, but joins no other."""
        stopping = self._notice.is_up if self._work.group else self._shutdown.terminated
        return stopping or self._tracker.instructions.leave

    def _finish(self, code: int, dismissal: Dismissed | None) -> int:
        """Runs once, on whichever thread ends the process."""
        if task := self._work.task:
            task.close()
        self._log.send(last=True)
        return self._plugin.exit_code(code, dismissal)

    def _run_task(self) -> int:
        try:
            self._work.task = self._create_task()
            self._serve(self._work.task)
        except (JobError, XGBoostError, MemoryError, RuntimeError) as error:
            if (failure := failure_of(error, self._rank)) is None:
                raise
            log.error("%s", failure.message)
            self._log.send()
            if self._plugin.should_report(failure):
                self._tracker.ask("fail", failure.model_dump_json().encode(), wanted=lambda: True)
        return EXIT_DISMISSED

    def _create_task(self) -> Task:
        launch = self._launch
        job = Assignment.model_validate_json(self._tracker.ask("assignment", wanted=lambda: True))
        if self._plugin.sends_log(job.spec):
            self._log.capture.start()
            self._shutdown.start(self._log.run)
        device = self._plugin.task_class(job.spec).claim_gpu(self._local_rank) if launch.gpus else Device()
        self._work.progress.device = device.name
        scratch, left = claim_scratch(Path(launch.scratch), self._local_rank, restarted=self._restarted)
        threads = max(1, launch.cpus // launch.ranks)
        steps = Steps(self._tracker, room_of(launch, job.spec.resources, device))
        context = RankContext(device, threads, scratch, job.name, job.namespace, steps, left)
        if job.spec.upload:
            index = UploadIndex.model_validate_json(self._fetch_uploaded(INDEX, 0, sys.maxsize))
            mounted.append(UploadedTree(index, self._fetch_uploaded))
        task = self._plugin.create_task(job, context)
        if left and not task.keeps_rows:
            shutil.rmtree(left, ignore_errors=True)
        return task

    def _fetch_uploaded(self, name: str, start: int, end: int) -> bytes:
        """Reads from the job's upload, on any thread. It waits for a tracker that is being replaced."""
        return self._tracker.ask(route("uploaded", name=name, start=start, end=end), wanted=lambda: True)

    def _serve(self, task: Task) -> None:
        """Hands over, loads if its place has changed, and joins, until the rank must leave."""
        error = None
        while True:
            self._work.progress.activity = Activity.WAITING
            self._wake.clear()
            instructions = self._tracker.instructions
            try:
                self._hand_over(task.rounds_since, task.round, instructions.tracker, error)
                error = None
                if self._must_leave():
                    return
                if (place := instructions.place) is None:
                    self._wake.wait()
                    continue
                if self._work.loaded_for != place:
                    self._load(task, place)
                self._run_generation(task, instructions.tracker, place)
            except Interrupted as interruption:
                if error := gist(interruption) or None:
                    log.warning("Lost touch with a peer after round %d: %s", task.round, error)

    def _hand_over(
        self, rounds_since: Callable[[int], Segment | None], held: int, tracker_id: str, error: str | None
    ) -> None:
        """Sends the tracker the rounds that it lacks, and the error that broke the last generation."""

        def wanted() -> bool:
            return self._tracker.instructions.tracker == tracker_id

        handover = Handover(round=held, error=error).encode()
        while segment := rounds_since(int(self._tracker.ask("handover", handover, wanted=wanted))):
            self._tracker.ask("segment", pack([segment]), wanted=wanted)

    def _peers(self, place: Place) -> TrackerPeers:
        def wanted() -> bool:
            instructions = self._tracker.instructions
            return (not instructions.world or instructions.place == place) and not self._must_leave()

        return TrackerPeers(self._tracker, place.rank, place.world, wanted)

    def _load(self, task: Task, place: Place) -> None:
        peers = self._peers(place)
        self._work.progress.activity = Activity.LOADING
        with task.context.steps.loading(peers), self._preloader.paused():
            if not peers.wanted():  # The job has been resized again, maybe back to the shard that we hold.
                task.drop_preloaded()
                raise Interrupted
            self._work.loaded_for = None  # A load that is interrupted leaves nothing to go back to.
            loaded = task.load(peers)
            self._tracker.tell("loaded", loaded.encode(), wanted=peers.wanted)
            self._work.loaded_for = place
        if loaded.own_rows is not None:
            log.info("Rank %d of %d holds %d rows", place.rank, place.world, loaded.own_rows)

    def _run_generation(self, task: Task, tracker_id: str, place: Place) -> None:
        """Waits for the next generation, runs the task in it, and sends the result."""

        def joinable() -> bool:
            instructions = self._tracker.instructions
            unchanged = (instructions.tracker, instructions.place) == (tracker_id, place)
            return unchanged and not self._must_leave()

        def running() -> bool:
            instructions = self._tracker.instructions
            goes_on = instructions.tracker == tracker_id and instructions.ended < generation.number
            return goes_on and not self._must_leave()

        progress = self._work.progress
        progress.activity = Activity.BUILDING
        task.prepare(TrackerView(self._tracker, joinable))
        progress.activity = Activity.WAITING
        answer = self._tracker.ask(route("join", **dict(place)), wanted=joinable)
        generation = self._plugin.prepare(Generation.model_validate_json(answer))
        group = ProcessGroup(self._tracker, progress, generation, place.rank, running, self._log.send)
        self._work.group = group
        try:
            result = task.run(group) if place.rank < generation.ranks else TaskResult()
            result = result.replace(
                xgboost=xgboost.__version__,
                device=progress.device,
                memory_bytes=peak_memory(),
                written=group.written,
            )
            self._log.send()
            # The answer is the dismissal, once all ranks have finished and the output is safe.
            self._tracker.ask("finish", result.encode(), wanted=running)
        finally:
            self._work.group = None
            group.close()
