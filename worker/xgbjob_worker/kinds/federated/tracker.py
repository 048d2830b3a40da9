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
from typing import Any

from xgbjob_api import __version__
from xgbjob_api.protocol.federation import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE
from xgbjob_api.protocol.launch import Assignment, TrackerLaunch
from xgbjob_api.protocol.report import SYNC_PATH, Failure
from xgbjob_api.spec import Checkpoint, Federated, JobSpec, Party, PartyData
from xgbjob_worker.kinds.federated import release, tls
from xgbjob_worker.kinds.federated.messages import COMMON_REASONS, DONE, Admission
from xgbjob_worker.protocol import Dismissed, RankId
from xgbjob_worker.tracker.job import Job
from xgbjob_worker.tracker.rabit import Rabit
from xgbjob_worker.tracker.requests import RankRequest
from xgbjob_worker.tracker.server import Handler, Server

_ROUTES = RankRequest.ROUTES - {"frozen", "freeze", "output"}


def open_job(assignment: Assignment, launch: TrackerLaunch) -> Job:
    assert launch.keys
    assert launch.party_port
    keys, address = Path(launch.keys), (launch.party_host or launch.host, launch.party_port)
    job = Job(assignment, launch, _FederatedServer(keys, launch.party_port + 1).restart)
    threading.Thread(
        target=lambda: _PartyServer(_listen(address), job, keys).serve_forever(), daemon=True
    ).start()
    return job


def _listen(address: tuple[str, int]) -> socket.socket:
    """Under `xgbjob run`, a tracker that is being replaced may hold the port a little longer."""
    deadline = time.monotonic() + 10
    while True:
        try:
            return socket.create_server(address, backlog=socket.SOMAXCONN)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


class _FederatedServer:
    """A fresh one for each generation, since it counts its parties' calls and never forgets a lost one."""

    def __init__(self, keys: Path, port: int) -> None:
        tls.context(keys, server=True)  # Given an empty path or file, XGBoost could serve plaintext.
        self.arguments: dict[str, str | int] = {}
        self._process: Rabit | None = None
        self._settings: dict[str, Any] = {
            "dmlc_communicator": "federated",
            "port": port,
            "federated_secure": True,
            "server_key_path": str(keys / KEY_FILE),
            "server_cert_path": str(keys / CERTIFICATE_FILE),
            "client_cert_path": str(keys / AUTHORITY_FILE),
        }

    def restart(self, parties: int) -> "_FederatedServer":
        if self._process:
            self._process.stop()
        try:
            self._process = Rabit("", parties, **self._settings)
        except ValueError:
            release.require()
            raise
        return self

    def stop(self) -> None:
        """It stays until its successor starts: a call to no server waits forever, and cannot be severed."""


class _PartyServer(Server):
    def __init__(self, listener: socket.socket, job: Job, keys: Path) -> None:
        super().__init__(listener, job, "", _PartyHandler)
        self.context = tls.context(keys, server=True)


class _PartyHandler(Handler):
    server: _PartyServer

    def setup(self) -> None:
        federated = self.server.job.assignment.spec.federated
        assert federated
        self.request, name = tls.accept(self.request, self.server.context)
        self._index = federated.names.index(name)
        self._party = federated.parties[self._index]
        super().setup()

    def finish(self) -> None:
        super().finish()
        self.request.close()

    def _is_authorized(self) -> bool:
        return True

    def _serves(self, route: str) -> bool:
        return route in _ROUTES and (route != "model" or self._index == 0)

    def _route(self, path: str, query: dict[str, str], body: bytes) -> tuple[HTTPStatus, bytes]:
        job = self.server.job
        if path == SYNC_PATH:
            return HTTPStatus.FORBIDDEN, b""
        if path == "/v1/seat":
            with job.lock:
                if job.final:
                    return HTTPStatus.GONE, b"The job has already ended"
                attempt = job.membership.next_attempt(self._index)
            return HTTPStatus.OK, Admission(index=self._index, attempt=attempt, version=__version__).encode()
        try:
            return super()._route(path, query, body)
        except _Impostor:
            return HTTPStatus.FORBIDDEN, b""
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            # What a party sends must not end the tracker.
            return HTTPStatus.BAD_REQUEST, type(error).__name__.encode()

    def _request(self, identity: RankId, body: bytes) -> RankRequest:
        job = self.server.job
        if (identity.index, identity.rank, identity.ranks_per_worker) != (self._index, self._index, 1):
            raise _Impostor
        with job.lock:
            if self._party.external and not job.membership.superseded(identity.index, identity.attempt):
                job.membership.pardon(identity.index)
            return _PartyRequest(job, identity, body, self._party.name)


class _Impostor(Exception):
    """A request claims another seat than its certificate's."""


class _PartyRequest(RankRequest):
    def __init__(self, job: Job, identity: RankId, body: bytes, party: str) -> None:
        super().__init__(job, identity, body)
        self._party = self._sender.party = party

    def assignment(self) -> bytes:
        whole = self._job.assignment
        return (
            whole.replace(spec=briefing(whole.spec, self._sender.identity.index), home="").encode().encode()
        )

    def fail(self) -> None:
        failure = Failure.model_validate_json(self._body)
        if failure.reason not in COMMON_REASONS:
            failure = failure.replace(message=f"party {self._party}: {failure.message}")
        self._job.fail(failure)
        self._wait(lambda: False)

    def _dismiss_if_final(self) -> None:
        if (final := self._job.final) is None:
            return
        if (failure := final.failure) is None:
            raise Dismissed(DONE)
        told = failure.message if failure.reason in COMMON_REASONS else "its owner can see why in its status"
        raise Dismissed(f"The job has failed ({failure.reason}): {told}")


def briefing(spec: JobSpec, index: int) -> JobSpec:
    """What one party may know of the job. Of the others, that is their names and who has the label."""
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
