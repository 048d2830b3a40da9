"""The thread that tells the tracker that this rank lives, and hears its orders.

XGBoost releases the GIL, so this goes on through any load or round, however long. Silence therefore means
a frozen process, a lost node or a cut network, and never just a slow one.
"""

import contextlib
import resource
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from xgbjob_worker.protocol import Activity, HeartbeatRequest, HeartbeatResponse
from xgbjob_worker.rank.tracker_client import TrackerClient

PROBE_SECONDS = 1.0


@dataclass
class RankProgress:
    """Written by the rank as it works, and read by the heartbeat."""

    activity: Activity = Activity.WAITING
    generation: int | None = None
    round: int = 0
    rounds: int = 0
    round_seconds: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    device: str | None = None


class Heartbeat:
    def __init__(self, link: TrackerClient, progress: RankProgress) -> None:
        self._link = link
        self._progress = progress
        self._target: socket.socket | None = None
        self._unreachable: list[int] | None = None

    def beat(self, watching_seconds: float) -> None:
        """Sends one pulse, and waits a little for new orders. The CPU time of mere watching is not work."""
        instructions = self._link.instructions
        heartbeat = HeartbeatRequest(
            instructions=instructions,
            cpu_seconds=time.process_time() - time.thread_time() - watching_seconds,
            memory_bytes=peak_memory(),
            address=self._probe_target(),
            unreachable=self._unreachable if instructions.probe else None,
            **vars(self._progress),
        )
        if (answer := self._link.send("heartbeat", heartbeat.encode())) is None:
            return
        self._link.instructions = HeartbeatResponse.model_validate_json(answer)
        if self._link.instructions.probe != instructions.probe:
            self._unreachable = _unreachable(self._link.instructions.probe)

    def _probe_target(self) -> tuple[str, int] | None:
        """A port that only completes handshakes. Rabit's own ports take a stray connection for a peer."""
        if self._target is None:
            if (host := self._link.own_host) is None or not self._link.meets_peers:
                return None
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._target = socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)
            self._target.setblocking(False)
        with contextlib.suppress(OSError):
            while True:
                self._target.accept()[0].close()
        host, port, *_ = self._target.getsockname()
        return host, port


def _unreachable(peers: dict[int, tuple[str, int]]) -> list[int]:
    def reachable(address: tuple[str, int]) -> bool:
        with contextlib.suppress(OSError), socket.create_connection(address, PROBE_SECONDS):
            return True
        return False

    with ThreadPoolExecutor(len(peers) or 1) as pool:
        return [rank for rank, ok in zip(peers, pool.map(reachable, peers.values()), strict=True) if not ok]


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
