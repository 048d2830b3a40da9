"""A job's tracker, and the interface through which a kind of job changes what it does."""

import socket
import threading
from collections.abc import Sequence
from http import HTTPStatus

from xgbjob_api.protocol.launch import Assignment, TrackerLaunch
from xgbjob_api.protocol.report import HEALTH_PATH, SYNC_PATH, UPLOAD_PATH, Report
from xgbjob_worker.errors import JobError
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.http import Request, Response, Server
from xgbjob_worker.output import completion
from xgbjob_worker.protocol import TaskResult
from xgbjob_worker.tracker import supervisor
from xgbjob_worker.tracker.job import TrackedJob
from xgbjob_worker.tracker.membership import RankState
from xgbjob_worker.tracker.rabit import Rabit
from xgbjob_worker.tracker.rendezvous import Rendezvous
from xgbjob_worker.tracker.requests import RankRequest


class Tracker:
    """The tracker of a `train`, `evaluate` or `predict` job. Another kind overrides its public methods.

    `describe` and `is_done` run under the job's lock and must be quick. The others run without it.
    """

    keeps_logs = True
    """Whether the job has a home to keep its pods' logs in."""

    def __init__(self, assignment: Assignment, launch: TrackerLaunch) -> None:
        self.launch = launch
        self.job = TrackedJob(assignment, launch, self)

    def serve(self, listener: socket.socket, token: str) -> None:
        """Starts the job, and answers its supervisor and its ranks in the background."""
        if self.keeps_logs:
            self.job.logs.start(token)
        self.job.start()
        server = Server(listener, self._respond, credentials=token, public_paths=[HEALTH_PATH])
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def respond_to_rank(self, request: Request) -> Response:
        """Answers a rank that has sent the job's token."""
        return RankRequest(self.job, request).respond()

    def open_storage(self, fingerprint: Fingerprint) -> None:
        """Opens the checkpoints and the output. Called for each rank that has loaded its data."""
        self.job.storage.open(fingerprint, resumable=self.job.assignment.spec.train is not None)

    def start_rendezvous(self, ranks: int) -> Rendezvous:
        """Starts the server through which the ranks of one generation form their communicator."""
        return Rabit(self.launch.host, ranks)

    def describe(self, report: Report, ranks: Sequence[RankState]) -> Report:
        """Adds to the report of a running job what only its kind knows."""
        return report

    def is_done(self, ranks: Sequence[RankState]) -> bool:
        """Whether the ranks of a generation have sent all the results that the job needs."""
        return all(rank.result for rank in ranks)

    def conclude(self, report: Report, results: Sequence[TaskResult]) -> Report:
        """Publishes the results of a job that is done, and returns its final report."""
        job, storage = self.job, self.job.storage
        assert storage.output
        return completion.conclude(
            job.assignment,
            storage.output,
            report,
            job.stored.timeline,
            results,
            storage.model,
            job.logs.text(),
            storage.promoter,
        )

    def _respond(self, request: Request) -> Response:
        if request.path == HEALTH_PATH:
            return supervisor.health(self.job)
        if request.method != "POST":
            return Response(HTTPStatus.NOT_FOUND)
        if request.path == SYNC_PATH:
            return supervisor.sync(self.job, request)
        if request.path == UPLOAD_PATH:
            return self._take_upload(request.query.get("name", ""), request.body)
        return self.respond_to_rank(request)

    def _take_upload(self, name: str, content: bytes) -> Response:
        """Stores one part of the upload, and answers with the names of those that are still missing."""
        job = self.job
        try:
            if job.ending.begun or not job.uploads.add(name, content):
                return Response(HTTPStatus.BAD_REQUEST, b"the job waits for no part with this digest")
        except JobError as error:
            job.fail(error.failure)
            return Response(HTTPStatus.INSUFFICIENT_STORAGE, error.failure.message.encode())
        except ConnectionError as error:
            return Response(HTTPStatus.SERVICE_UNAVAILABLE, str(error).encode())
        with job.lock:
            job.advance()
        return Response(HTTPStatus.OK, " ".join(job.uploads.missing).encode())
