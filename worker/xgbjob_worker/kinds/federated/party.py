"""A party's life: a rank's, under TLS, and joined to its peers through the federated server alone."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from xgbjob_api.protocol.federation import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE
from xgbjob_api.protocol.launch import Assignment, WorkerLaunch
from xgbjob_worker.kinds.federated import release
from xgbjob_worker.kinds.federated.task import PartyTraining
from xgbjob_worker.kinds.federated.tls import TlsTrackerClient
from xgbjob_worker.protocol import Generation, RankId
from xgbjob_worker.rank.rank import Rank
from xgbjob_worker.rank.task import RankContext, Task
from xgbjob_worker.rank.tracker_client import Interrupted

KNOCK_SECONDS = 5
STUCK_SECONDS = 3
"""A call that began after the server had gone waits for it forever. Only a fresh process gets out of it."""


class Party(Rank):
    _link: TlsTrackerClient
    _order: list[int]

    def __init__(self, launch: WorkerLaunch, local_rank: int) -> None:
        assert launch.keys
        self._keys = Path(launch.keys)
        super().__init__(launch, local_rank)
        # So that XGBoost's gRPC takes the same way to the tracker as our own calls.
        os.environ.update(GRPC_DNS_RESOLVER="native", no_grpc_proxy=self._link.address.hostname or "")

    def _open_link(self, identity: RankId) -> TlsTrackerClient:
        return TlsTrackerClient(self._launch.tracker_url, self._keys, identity)

    def _create(self, assignment: Assignment, context: RankContext) -> Task:
        release.require()
        assert assignment.spec.federated
        self._order = assignment.spec.federated.order
        return PartyTraining(assignment, self._rank, context)

    def _join(self, world: int, invited: Callable[[], bool]) -> Generation:
        generation = super()._join(world, invited)
        host, port = self._link.address.hostname, (self._link.address.port or 0) + 1
        self._await_server(port)
        arguments: dict[str, str | int] = {
            "dmlc_communicator": "federated",
            "federated_server_address": f"{host}:{port}",
            "federated_world_size": world,
            "federated_rank": self._order.index(self._rank),
            "federated_server_cert_path": str(self._keys / AUTHORITY_FILE),
            "federated_client_key_path": str(self._keys / KEY_FILE),
            "federated_client_cert_path": str(self._keys / CERTIFICATE_FILE),
        }
        return generation.replace(rabit=arguments)

    def _await_server(self, port: int) -> None:
        """XGBoost would wait in silence for a port that a firewall or a route leaves out."""
        deadline = time.monotonic() + KNOCK_SECONDS
        while True:
            try:
                return self._link.knock(port)
            except OSError as error:
                if time.monotonic() > deadline:
                    raise Interrupted(
                        f"the federated server's port {port} is out of reach ({error})"
                    ) from None
                time.sleep(0.1)

    @property
    def _timeout(self) -> float:
        return STUCK_SECONDS
