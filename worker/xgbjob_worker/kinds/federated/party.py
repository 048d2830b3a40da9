"""Makes a rank a party: it talks TLS, and reaches its peers through the federated server alone."""

import os
import time
from pathlib import Path

from xgbjob_api.protocol.federation import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE
from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.retry import Backoff
from xgbjob_api.spec import JobSpec
from xgbjob_worker.kinds.federated import release
from xgbjob_worker.kinds.federated.task import PartyTraining
from xgbjob_worker.kinds.federated.tls import TlsTrackerClient
from xgbjob_worker.protocol import Generation, RankId
from xgbjob_worker.rank.plugin import RankPlugin
from xgbjob_worker.rank.task import RankContext, Task
from xgbjob_worker.rank.tracker_client import Interrupted

SERVER_TIMEOUT_SECONDS = 5
"""How long a new generation's federated server may be out of reach."""
_BACKOFF = Backoff(0.1, 0.1)


class PartyPlugin(RankPlugin):
    """The plugin of a rank in a federated job. Its worker's index is its index in `federated.parties`."""

    tracker: TlsTrackerClient
    _federated_rank: int

    @property
    def stuck_seconds(self) -> float:
        """A short limit: a call that began after the server had gone waits for it for ever."""
        return 3

    @property
    def _keys(self) -> Path:
        assert self.launch.keys
        return Path(self.launch.keys)

    def connect(self, identity: RankId) -> TlsTrackerClient:
        self.tracker = TlsTrackerClient(self.launch.tracker_url, self._keys, identity)
        # So that XGBoost's gRPC takes the same way to the tracker as our own calls.
        os.environ.update(GRPC_DNS_RESOLVER="native", no_grpc_proxy=self.tracker.address.hostname or "")
        return self.tracker

    def sends_log(self, spec: JobSpec) -> bool:
        """A party's log is its own: it may tell of its files, its columns and its values."""
        return False

    def create_task(self, assignment: Assignment, context: RankContext) -> Task:
        release.require()
        assert assignment.spec.federated
        self._federated_rank = assignment.spec.federated.order.index(self.launch.index)
        return PartyTraining(assignment, self.launch.index, context)

    def prepare(self, generation: Generation) -> Generation:
        """Points the generation's communicator at the federated server, on the port after the tracker's."""
        host, port = self.tracker.address.hostname, (self.tracker.address.port or 0) + 1
        self._await_server(port)
        arguments: dict[str, str | int] = {
            "dmlc_communicator": "federated",
            "federated_server_address": f"{host}:{port}",
            "federated_world_size": generation.ranks,
            "federated_rank": self._federated_rank,
            "federated_server_cert_path": str(self._keys / AUTHORITY_FILE),
            "federated_client_key_path": str(self._keys / KEY_FILE),
            "federated_client_cert_path": str(self._keys / CERTIFICATE_FILE),
        }
        return generation.replace(rabit=arguments)

    def _await_server(self, port: int) -> None:
        """Returns once the server answers. XGBoost would wait in silence for a port behind a firewall."""
        deadline = time.monotonic() + SERVER_TIMEOUT_SECONDS
        for pause in _BACKOFF:
            try:
                self.tracker.knock(port)
            except OSError as error:
                if time.monotonic() > deadline:
                    raise Interrupted(
                        f"the federated server's port {port} is out of reach ({error})"
                    ) from None
                time.sleep(pause)
            else:
                return
