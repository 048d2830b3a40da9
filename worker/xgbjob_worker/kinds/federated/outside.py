"""A party on a machine of its own, which no supervisor starts or replaces.

It does not take the job's word for what to read or write: every location is its own choice. Its own mistakes
stay with it, and the job waits for it to try again.
"""

import logging
import multiprocessing
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

from xgbjob_api import __version__
from xgbjob_api.protocol.launch import Assignment, WorkerLaunch
from xgbjob_api.protocol.report import Failure
from xgbjob_api.spec import Resources
from xgbjob_worker.kinds.federated.messages import ADMISSION_ROUTE, COMMON_REASONS, DONE, Admission
from xgbjob_worker.kinds.federated.party import Party
from xgbjob_worker.kinds.federated.tls import TlsTrackerClient
from xgbjob_worker.main import launch_ranks
from xgbjob_worker.protocol import Dismissed, LoadResult, RankId
from xgbjob_worker.rank.task import RankContext, Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choices:
    train: str
    validation: str | None
    test: str | None
    output: str
    overwrite: bool
    cpus: int
    gpus: int
    timeout: int


def join(url: str, keys: Path, scratch: Path, choices: Choices) -> int:
    """Takes part until the job ends. Returns 0 if it succeeded, and raises Dismissed if turned away."""
    link = TlsTrackerClient(
        url, keys, RankId(index=0, attempt=0, ranks_per_worker=1, rank=0, pid=os.getpid())
    )
    link.timeout = choices.timeout
    place = Admission.model_validate_json(link.ask(ADMISSION_ROUTE, wanted=lambda: True))
    if place.version != __version__:
        raise Dismissed(f"The job runs xgbjob {place.version}, and this is {__version__}: install the same.")
    log.info("Joined the job at %s", link.address.netloc)
    launch = WorkerLaunch(
        token_file="",
        keys=str(keys),
        attempt=place.attempt,
        tracker_url=url,
        index=place.index,
        cpus=choices.cpus,
        gpus=choices.gpus,
        scratch=str(scratch),
    )
    return launch_ranks(launch, partial(_OutsideParty, choices))


def _await_launcher() -> int:
    """A party does not outlive its command, however that is killed."""
    launcher = multiprocessing.parent_process()
    assert launcher
    launcher.join()
    return 1


class _OutsideParty(Party):
    def __init__(self, choices: Choices, launch: WorkerLaunch, local_rank: int) -> None:
        super().__init__(launch, local_rank)
        self._choices = choices
        self._link.timeout = choices.timeout

    def run(self) -> NoReturn:
        threading.Thread(target=self._until_exit, args=[_await_launcher], daemon=True).start()
        super().run()

    def _create(self, assignment: Assignment, context: RankContext) -> Task:
        spec, choices = assignment.spec, self._choices
        assert spec.federated
        parties = list(spec.federated.parties)
        own = parties[self._rank]
        data = own.data.replace(train=choices.train, validation=choices.validation, test=choices.test)
        parties[self._rank] = own.replace(data=data, output=choices.output, resources=None)
        spec = spec.replace(
            federated=spec.federated.replace(parties=parties),
            resources=Resources(gpu=choices.gpus),
            overwrite=choices.overwrite,
        )
        return super()._create(assignment.replace(spec=spec), context)

    def _load(self, task: Task, world: int) -> LoadResult:
        log.info("Reading %s, then waiting for the other parties", self._choices.train.partition("?")[0])
        return super()._load(task, world)

    def _fail(self, failure: Failure) -> None:
        if failure.reason in COMMON_REASONS:
            super()._fail(failure)
        else:
            log.info("The job has not been told, and waits for this party to join again")

    def _until_exit(self, duty: Callable[[], int]) -> NoReturn:
        def judged() -> int:
            try:
                code = duty()
            except Dismissed as dismissal:
                log.info("%s", dismissal)
                return int(str(dismissal) != DONE)
            if self._link.instructions.leave:
                log.info("Another process has joined as this party, and takes over")
            return code or 1

        super()._until_exit(judged)
