"""The life of one XGBoost process: load a share once, then join generation after generation.

A rank outlives its peers and its tracker. Whenever a generation ends it hands its finished rounds to the
tracker, keeps its data, and waits for the next one.
"""

import logging
import math
import os
import re
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import xgboost
from xgboost.core import XGBoostError

from xgbjob_api.protocol.launch import EXIT_DISMISSED, EXIT_TERMINATED, Assignment, WorkerLaunch
from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_worker.boosting.params import applicability
from xgbjob_worker.errors import JobError, gist
from xgbjob_worker.kinds import task_class
from xgbjob_worker.protocol import Activity, Dismissed, Generation, Handover, LoadResult, RankId, TaskResult
from xgbjob_worker.rank.device import Device
from xgbjob_worker.rank.heartbeat import Heartbeat, RankProgress, peak_memory
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.task import RankContext, Task
from xgbjob_worker.rank.tracker_client import Interrupted, TrackerClient, TrackerPeers, route

log = logging.getLogger(__name__)

EXIT_RESTART = 75
"""Asks the launcher for a fresh process."""
LEAVE_SECONDS = 10
"""How long a rank that must exit may take to hand over its rounds."""
NCCL_SECONDS = 10
"""How long a GPU rank may take, beyond three rounds' time, to get out of a generation that is over."""
IDLE_LOOKS = 30
"""How many looks in a row, a tenth of a second apart, may find a rank idle in a generation that is over.

After a lost peer XGBoost now and then deadlocks with itself, and no shutting of its sockets ends that.
"""
BUSY_SECONDS = 0.1
"""The CPU time that shows work. The heartbeat takes much less in all those looks."""


class Rank:
    def __init__(self, launch: WorkerLaunch, local_rank: int) -> None:
        self._launch = launch
        self._local_rank = local_rank
        self._rank = launch.index * launch.ranks + local_rank
        identity = RankId(
            index=launch.index,
            attempt=launch.attempt,
            ranks_per_worker=launch.ranks,
            rank=self._rank,
            pid=os.getpid(),
        )
        self._link = self._open_link(identity)
        self._progress = RankProgress()
        self._task: Task | None = None
        self._group: ProcessGroup | None = None
        self._terminated = False
        self._watching_seconds = 0.0
        self._news = threading.Event()

    def _open_link(self, identity: RankId) -> TrackerClient:
        return TrackerClient(
            self._launch.tracker_url, Path(self._launch.token_file).read_text().strip(), identity
        )

    def run(self) -> NoReturn:
        for duty in (self._beat, self._watch, self._await_sigterm()):
            threading.Thread(target=self._until_exit, args=[duty], daemon=True).start()
        self._until_exit(self._work)

    def _until_exit(self, duty: Callable[[], int]) -> NoReturn:
        """Any thread may end the process: the main one can be deep inside XGBoost."""
        try:
            code = duty()
        except Dismissed as dismissal:
            log.info("%s", dismissal)
            code = EXIT_DISMISSED
        except SystemExit as crash:
            code = crash.code if isinstance(crash.code, int) else 1
        except BaseException:
            log.exception("Rank %d crashed", self._rank)
            code = 1
        if self._task:
            self._task.close()
        logging.shutdown()
        os._exit(EXIT_TERMINATED if self._terminated else code)

    @property
    def _leaving(self) -> bool:
        return self._terminated or self._link.instructions.leave

    def _work(self) -> int:
        try:
            self._task = self._make_task()
            self._serve(self._task)
        except (JobError, XGBoostError, MemoryError) as error:
            failure = _explain(error, self._rank)
            log.error("%s", failure.message)
            self._fail(failure)
        return EXIT_DISMISSED

    def _fail(self, failure: Failure) -> None:
        self._link.ask("fail", failure.model_dump_json().encode(), wanted=lambda: True)

    def _make_task(self) -> Task:
        launch = self._launch
        job = Assignment.model_validate_json(self._link.ask("assignment", wanted=lambda: True))
        applicability.check_task(job.spec)
        device = task_class(job.spec).claim_gpu(self._local_rank) if launch.gpus else Device()
        self._progress.device = device.name
        scratch = Path(launch.scratch, f"rank-{self._local_rank}")
        scratch.mkdir(parents=True, exist_ok=True)
        return self._create(job, RankContext(device, max(1, launch.cpus // launch.ranks), scratch, job.name))

    def _create(self, assignment: Assignment, context: RankContext) -> Task:
        return task_class(assignment.spec)(assignment.spec, context)

    def _serve(self, task: Task) -> None:
        loaded_for, loaded, error = 0, None, None
        while True:
            self._progress.activity = Activity.WAITING
            self._news.clear()
            instructions = self._link.instructions
            try:
                self._hand_over(task, instructions.tracker, error)
                error = None
                if self._leaving:
                    return
                if self._rank >= instructions.world:
                    self._news.wait()
                    continue
                if loaded is None or loaded_for != instructions.world:
                    loaded = None
                    loaded, loaded_for = self._load(task, instructions.world), instructions.world
                self._take_part(task, instructions.tracker, instructions.world)
            except Interrupted as interruption:
                if error := gist(interruption) or None:
                    log.warning("Lost touch with a peer after round %d: %s", task.round, error)

    def _hand_over(self, task: Task, tracker: str, error: str | None) -> None:
        def wanted() -> bool:
            return self._link.instructions.tracker == tracker

        handover = Handover(round=task.round, error=error).encode()
        while segment := task.rounds_since(int(self._link.ask("handover", handover, wanted=wanted))):
            self._link.ask("segment", segment.encode(), wanted=wanted)

    def _load(self, task: Task, world: int) -> LoadResult:
        def wanted() -> bool:
            return self._link.instructions.world in (0, world) and not self._leaving

        self._progress.activity = Activity.LOADING
        loaded = task.load(TrackerPeers(self._link, world, wanted))
        self._link.tell("loaded", loaded.encode(), wanted=wanted)
        if loaded.own_rows is not None:
            log.info("Rank %d of %d holds %d rows", self._rank, world, loaded.own_rows)
        return loaded

    def _take_part(self, task: Task, tracker: str, world: int) -> None:
        def invited() -> bool:
            instructions = self._link.instructions
            return (instructions.tracker, instructions.world) == (tracker, world) and not self._leaving

        def running() -> bool:
            return invited() and self._link.instructions.ended < generation.number

        self._progress.activity = Activity.WAITING
        generation = self._join(world, invited)
        self._group = group = ProcessGroup(self._link, self._progress, generation, running)
        self._news.set()
        try:
            outcome = task.run(group) if self._rank < generation.ranks else TaskResult()
            outcome = outcome.replace(
                xgboost=xgboost.__version__,
                device=self._progress.device,
                memory_bytes=peak_memory(),
                written=group.written,
            )
            # The answer is the dismissal, once all ranks have finished and the output is safe.
            self._link.ask("finish", outcome.encode(), wanted=running)
        finally:
            self._group = None
            group.disband()

    def _join(self, world: int, invited: Callable[[], bool]) -> Generation:
        return Generation.model_validate_json(self._link.ask(route("join", world=world), wanted=invited))

    def _beat(self) -> NoReturn:
        heartbeat = Heartbeat(self._link, self._progress)
        while True:
            instructions = self._link.instructions
            heartbeat.beat(self._watching_seconds)
            if self._link.instructions != instructions:
                self._news.set()

    @property
    def _timeout(self) -> float:
        return NCCL_SECONDS if self._launch.gpus else math.inf

    def _watch(self) -> int:
        """Frees the main thread from a generation that is over, or ends a process that cannot be freed."""
        stuck_since = leaving_since = None
        worked, idle_looks = 0.0, 0
        while True:
            time.sleep(0.1)
            now, group = time.monotonic(), self._group
            self._watching_seconds = time.thread_time()
            used = time.process_time() - self._watching_seconds
            if stuck_since is None or used - worked > BUSY_SECONDS:
                worked, idle_looks = used, 0
            if group and (communicator := group.communicator) and not group.wanted():
                communicator.sever()
                stuck_since, idle_looks = stuck_since or now, idle_looks + 1
                late = now - stuck_since > self._timeout + 3 * (group.progress.round_seconds or 0)
                if late or idle_looks > IDLE_LOOKS:
                    log.warning("Rank %d is stuck in a collective call, and starts afresh", self._rank)
                    return EXIT_RESTART
            else:
                stuck_since = None
            if self._leaving:
                leaving_since = leaving_since or now
                stopping = self._task.stop_seconds if self._task and group else 0
                if now - leaving_since >= stopping + LEAVE_SECONDS * bool(stopping or self._progress.round):
                    return EXIT_DISMISSED

    def _await_sigterm(self) -> Callable[[], int]:
        """Python runs handlers on the main thread only, between XGBoost's calls. The pipe hears at once."""
        heard, written = os.pipe()
        os.set_blocking(written, False)
        signal.set_wakeup_fd(written)
        signal.signal(signal.SIGTERM, lambda *_: None)

        def wait() -> NoReturn:
            while True:
                self._terminated |= signal.SIGTERM in os.read(heard, 16)
                self._news.set()

        return wait


def _explain(error: Exception, rank: int) -> Failure:
    """Names a failure that would only recur. Re-raises one that a fresh pod may not meet."""
    text = gist(error)
    if isinstance(error, JobError):
        return error.failure
    if re.search("cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY", text) or type(
        error
    ).__module__.startswith("cupy"):
        advice = "Use more workers or GPUs, lower max_bin or max_depth, or set data.externalMemory."
        return Failure(
            reason=Reason.OUT_OF_GPU_MEMORY, message=f"Rank {rank} ran out of GPU memory. {advice} {text}"
        )
    if "No space left on device" in text:
        advice = "Raise resources.scratch, or use more workers."
        return Failure(reason=Reason.SCRATCH_FULL, message=f"Rank {rank} ran out of scratch disk. {advice}")
    if isinstance(error, MemoryError) or "cudaError" in text or "bad_alloc" in text:
        raise error
    return Failure(reason=Reason.XGBOOST_ERROR, message=f"XGBoost failed on rank {rank}: {text}")
