"""What a federated job needs under `xgbjob run`: keys, two ports, and invitations for outside parties."""

import contextlib
import random
import socket
from collections.abc import Iterator
from pathlib import Path

from xgbjob.errors import XgbjobError
from xgbjob.local.kinds.base import LocalKind, Reachable
from xgbjob.local.node import HOST
from xgbjob.manifest import Manifest
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.protocol import certificates
from xgbjob_api.protocol.federation import Invitation, keys_of, write_keys
from xgbjob_api.protocol.launch import Launch
from xgbjob_api.spec import JobSpec

_NEVER_EPHEMERAL = range(10_000, 30_000)


class LocalFederatedKind(LocalKind):
    """A job whose workers are parties, which reach the tracker over mutual TLS."""

    def __init__(self, manifest: Manifest, scratch: Path) -> None:
        """Issues the job's keys, and chooses two free ports in a row."""
        super().__init__(manifest, scratch)
        job = manifest.job
        assert job.spec.federated
        self._job, self._federated = job, job.spec.federated
        expose = self._federated.expose
        self._issued = certificates.issue(job.metadata.uid or "", self._federated.names, expose.hosts)
        for party in (None, *(self._federated.names[index] for index in job.spec.internal_workers)):
            write_keys(keys_of(party, self._issued), self._keys(party))
        remote_parties = job.spec.external_parties and set(expose.hosts) - {HOST, "localhost"}
        self._host = "0.0.0.0" if remote_parties else HOST
        ports = [expose.port] if job.spec.external_parties else random.sample(_NEVER_EPHEMERAL, 100)
        if (port := next(filter(self._is_free, ports), None)) is None:
            raise XgbjobError(f"port {ports[0]} or the next one is in use: set spec.federated.expose.port")
        self._port = port

    def localize(self, spec: JobSpec, reachable: Reachable) -> JobSpec:
        parties = [
            party.replace(output=reachable(party.output, f"federated.parties[{index}].output"))
            for index, party in enumerate(self._federated.parties)
        ]
        return spec.replace(federated=self._federated.replace(parties=parties))

    def launch(self, launch: Launch, replica_id: ReplicaId) -> Launch:
        if replica_id.role is Role.TRACKER:
            return launch.replace(keys=str(self._keys(None)), party_host=self._host, party_port=self._port)
        keys = self._keys(self._federated.names[replica_id.index])
        return launch.replace(
            keys=str(keys), token_file="", ranks=1, tracker_url=f"https://{HOST}:{self._port}"
        )

    @contextlib.contextmanager
    def running(self, folder: Path) -> Iterator[list[str]]:
        """Keeps the outside parties' invitations in `folder` while the job runs, and says where."""
        paths = {party: folder / f"{party}.invitation" for party in self._job.spec.external_parties.values()}
        try:
            for party, path in paths.items():
                folder.mkdir(parents=True, exist_ok=True)
                host, keys = self._federated.expose.hosts[0], keys_of(party, self._issued)
                Invitation(
                    job=self._job.metadata.name, party=party, host=host, port=self._port, keys=keys
                ).save(path)
            yield [
                f"give {path} to the party {party}, for `xgbjob party join`" for party, path in paths.items()
            ]
        finally:
            for path in paths.values():
                path.unlink(missing_ok=True)

    def _keys(self, party: str | None) -> Path:
        return self.scratch / (f"keys-{party}" if party else "keys")

    def _is_free(self, port: int) -> bool:
        with (
            contextlib.suppress(OSError),
            socket.create_server((self._host, port)),
            socket.create_server((self._host, port + 1)),
        ):
            return True
        return False
