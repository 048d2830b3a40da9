"""A party on a machine of its own, which no supervisor starts or replaces.

It does not take the job's word for what to read or write: every location is its own choice. Its own errors
stay with it, and the job waits for it to try again.
"""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from xgbjob_api import __version__
from xgbjob_api.protocol.launch import Assignment, WorkerLaunch
from xgbjob_api.protocol.report import Failure
from xgbjob_api.spec import Resources
from xgbjob_worker.kinds.federated.messages import ADMISSION_ROUTE, COMMON_REASONS, DONE, Admission
from xgbjob_worker.kinds.federated.party import PartyPlugin
from xgbjob_worker.kinds.federated.tls import TlsTrackerClient
from xgbjob_worker.protocol import Dismissed, RankId
from xgbjob_worker.rank.launcher import launch_ranks
from xgbjob_worker.rank.task import RankContext, Task
from xgbjob_worker.registry import task_class

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JoinOptions:
    """What the party decides for itself: the options of `xgbjob party join`."""

    train: str
    validation: str | None
    test: str | None
    output: str
    overwrite: bool
    cpus: int
    gpus: int
    timeout: int
    """For how many seconds the tracker may be out of reach."""


def join(url: str, keys: Path, scratch: Path, options: JoinOptions) -> int:
    """Takes part until the job ends. Returns 0 if it succeeded, and raises Dismissed if turned away."""
    tracker = TlsTrackerClient(
        url, keys, RankId(index=0, attempt=0, ranks_per_worker=1, rank=0, pid=os.getpid())
    )
    tracker.timeout = options.timeout
    admission = Admission.model_validate_json(tracker.ask(ADMISSION_ROUTE, wanted=lambda: True))
    if admission.version != __version__:
        raise Dismissed(
            f"The job runs xgbjob {admission.version}, and this is {__version__}: install the same."
        )
    log.info("Joined the job at %s", tracker.address.netloc)
    launch = WorkerLaunch(
        token_file="",
        keys=str(keys),
        attempt=admission.attempt,
        tracker_url=url,
        index=admission.index,
        cpus=options.cpus,
        gpus=options.gpus,
        scratch=str(scratch),
    )
    return launch_ranks(launch, _OutsideParty(launch, options))


class _OutsideParty(PartyPlugin):
    """A party that lays its own choices over the job's spec, and exits with 0 only if the job succeeds."""

    def __init__(self, launch: WorkerLaunch, options: JoinOptions) -> None:
        super().__init__(launch, task_class)
        self._options = options

    def connect(self, identity: RankId) -> TlsTrackerClient:
        tracker = super().connect(identity)
        tracker.timeout = self._options.timeout
        return tracker

    def create_task(self, assignment: Assignment, context: RankContext) -> Task:
        spec, options, index = assignment.spec, self._options, self.launch.index
        assert spec.federated
        parties = list(spec.federated.parties)
        data = parties[index].data.replace(
            train=options.train, validation=options.validation, test=options.test
        )
        parties[index] = parties[index].replace(data=data, output=options.output, resources=None)
        spec = spec.replace(
            federated=spec.federated.replace(parties=parties),
            resources=Resources(gpu=options.gpus),
            overwrite=options.overwrite,
        )
        task = super().create_task(assignment.replace(spec=spec), context)
        log.info("Reading %s, then waiting for the other parties", options.train.partition("?")[0])
        return task

    def should_report(self, failure: Failure) -> bool:
        """Reports only what concerns all parties. Anything else may quote this one's locations or values."""
        if not (common := failure.reason in COMMON_REASONS):
            log.info("The job has not been told, and waits for this party to join again")
        return common

    def exit_code(self, code: int, dismissal: Dismissed | None) -> int:
        if dismissal:
            return int(str(dismissal) != DONE)
        if self.tracker.instructions.leave:
            log.info("Another process has joined as this party, and takes over")
        return code or 1
