"""The tracker's side of a federated job: its API for parties, and XGBoost's federated server.

A party is who its certificate says. It is told only its own part of the spec, and it cannot direct the
tracker, speak for another party, or write to the job's output.
"""

import errno
import socket
import threading
import time
from http import HTTPStatus
from pathlib import Path

from xgbjob_api import __version__
from xgbjob_api.protocol.federation import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE
from xgbjob_api.protocol.launch import Assignment, TrackerLaunch
from xgbjob_api.protocol.report import HEALTH_PATH, SYNC_PATH, Failure, Report
from xgbjob_api.retry import Backoff
from xgbjob_api.spec import Checkpoint, Federated, JobSpec, Party, PartyData
from xgbjob_worker.http import Request, Response, Server, listen
from xgbjob_worker.kinds.federated import release, tls
from xgbjob_worker.kinds.federated.messages import ADMISSION_ROUTE, COMMON_REASONS, DONE, Admission
from xgbjob_worker.protocol import RankId
from xgbjob_worker.tracker import supervisor
from xgbjob_worker.tracker.job import TrackedJob
from xgbjob_worker.tracker.rabit import Rabit
from xgbjob_worker.tracker.rendezvous import Rendezvous
from xgbjob_worker.tracker.requests import MARGIN_ROUTES, RankRequest
from xgbjob_worker.tracker.tracker import Tracker

LISTEN_SECONDS = 10
LISTEN_RETRY = Backoff(first=0.1, longest=0.1)


class FederatedTracker(Tracker):
    """A tracker whose ranks are parties: they call a second port, under mutual TLS."""

    def __init__(self, assignment: Assignment, launch: TrackerLaunch) -> None:
        assert launch.keys
        assert launch.party_port
        keys = Path(launch.keys)
        # This also checks the keys: given an empty path or file, XGBoost could serve plaintext.
        self._tls = tls.context(keys, server=True)
        self._party_address = launch.party_host or launch.host, launch.party_port
        self._federated_server = _FederatedServer(keys, launch.party_port + 1)
        super().__init__(assignment, launch)

    def serve(self, listener: socket.socket, token: str) -> None:
        super().serve(listener, token)
        threading.Thread(target=self._serve_parties, daemon=True).start()

    def respond_to_rank(self, request: Request) -> Response:
        """Refuses, since the token does not say which party is calling."""
        return Response(HTTPStatus.NOT_FOUND)

    def start_rendezvous(self, ranks: int) -> Rendezvous:
        self._federated_server.restart(ranks)
        return self._federated_server

    def _serve_parties(self) -> None:
        listener = _listen_when_free(*self._party_address)
        Server(listener, self._respond_to_party, credentials=self._tls).serve_forever()

    def _respond_to_party(self, request: Request) -> Response:
        if request.path == HEALTH_PATH:
            return supervisor.health(self.job)
        if request.path == SYNC_PATH:
            return Response(HTTPStatus.FORBIDDEN)
        try:
            return _PartyRequest(self.job, request).respond()
        except _WrongParty:
            return Response(HTTPStatus.FORBIDDEN)
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            # What a party sends must not end the tracker.
            return Response(HTTPStatus.BAD_REQUEST, type(error).__name__.encode())


def _listen_when_free(host: str, port: int) -> socket.socket:
    """Listens on a port, which under `xgbjob run` a tracker that is being replaced may still hold."""
    deadline, pauses = time.monotonic() + LISTEN_SECONDS, iter(LISTEN_RETRY)
    while True:
        try:
            return listen(host, port)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                raise
            time.sleep(next(pauses))


class _FederatedServer:
    """XGBoost's federated server, in a child process on a fixed port.

    Each generation needs a new one, since it counts its parties' calls and never forgets a lost party.
    """

    def __init__(self, keys: Path, port: int) -> None:
        self.arguments: dict[str, str | int] = {}
        self._keys = keys
        self._port = port
        self._process: Rabit | None = None

    def restart(self, parties: int) -> None:
        if self._process:
            self._process.stop()
        try:
            self._process = Rabit(
                "",
                parties,
                dmlc_communicator="federated",
                port=self._port,
                federated_secure=True,
                server_key_path=str(self._keys / KEY_FILE),
                server_cert_path=str(self._keys / CERTIFICATE_FILE),
                client_cert_path=str(self._keys / AUTHORITY_FILE),
            )
        except ValueError:
            release.require()
            raise

    def stop(self) -> None:
        """Leaves it running until the next restart: a call to no server waits forever, and cannot be cut."""


class _WrongParty(Exception):
    """A request claims another worker index than its certificate's."""


class _PartyRequest(RankRequest):
    """One request of the party that its certificate names."""

    ROUTES = RankRequest.ROUTES.difference(
        MARGIN_ROUTES, {"frozen", "freeze", "log", "output", "rounds", "bins", "notice", "stopped", "room"}
    )

    def __init__(self, job: TrackedJob, request: Request) -> None:
        super().__init__(job, request)
        federated = job.assignment.spec.federated
        assert federated
        self._index = federated.names.index(request.common_name or "")
        self._party = federated.parties[self._index]

    def respond(self) -> Response:
        if self._request.method != "POST" or (self._route == "model" and self._index != 0):
            return Response(HTTPStatus.NOT_FOUND)
        return self._admission() if self._route == ADMISSION_ROUTE else super().respond()

    def assignment(self) -> bytes:
        """Says what the job is, as far as this party may know."""
        whole = self._job.assignment
        return whole.replace(spec=spec_for_party(whole.spec, self._index), home="").encode().encode()

    def fail(self) -> None:
        """Fails the job, naming the party unless the failure concerns them all."""
        failure = Failure.model_validate_json(self._body)
        if failure.reason not in COMMON_REASONS:
            failure = failure.replace(message=f"party {self._party.name}: {failure.message}")
        self._fail_job(failure)

    def _admission(self) -> Response:
        """Gives an outside party its index and its attempt, which no supervisor does."""
        with self._job.lock:
            if self._job.ending.final:
                return Response(HTTPStatus.GONE, b"The job has already ended")
            attempt = self._job.membership.next_attempt(self._index)
        admission = Admission(index=self._index, attempt=attempt, version=__version__)
        return Response(HTTPStatus.OK, admission.encode())

    def _admit(self, identity: RankId) -> None:
        membership = self._job.membership
        if (identity.index, identity.rank, identity.ranks_per_worker) != (self._index, self._index, 1):
            raise _WrongParty
        if self._party.external and not membership.superseded(identity.index, identity.attempt):
            membership.clear_unhealthy(identity.index)
        super()._admit(identity)
        self._sender.name = f"party {self._party.name}"

    def _dismissal(self, final: Report) -> str:
        """What a party is told of how the job ended. It learns nothing of another party's own failure."""
        if (failure := final.failure) is None:
            return DONE
        told = failure.message if failure.reason in COMMON_REASONS else "its owner can see why in its status"
        return f"The job has failed ({failure.reason}): {told}"


def spec_for_party(spec: JobSpec, index: int) -> JobSpec:
    """The spec as one party may know it: of the others, only their names and who has the label."""
    assert spec.federated
    federated, own = spec.federated, spec.of_worker(index)
    holder = federated.order[0] if federated.vertical else None
    parties = [
        Party(name=name, external=True, data=PartyData(label=0 if other == holder else None))
        for other, name in enumerate(federated.names)
    ]
    external = federated.parties[index].external
    parties[index] = parties[index].replace(data=own.data, output=own.output, external=external)
    return JobSpec(
        resources=own.resources,
        train=spec.train,
        federated=Federated(split=federated.split, parties=parties, rows_aligned=federated.rows_aligned),
        require=spec.require,
        checkpoint=Checkpoint(
            every_seconds=spec.checkpoint.every_seconds, every_rounds=spec.checkpoint.every_rounds
        ),
        overwrite=spec.overwrite,
    )
