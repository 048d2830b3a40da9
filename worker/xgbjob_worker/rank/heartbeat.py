"""The thread that tells the tracker that this rank lives, and receives its instructions.

XGBoost releases the GIL, so this goes on through any load or round, however long. Silence therefore means
a frozen process, a lost node or a cut network, and never just a slow one.
"""

import contextlib
import resource
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NoReturn

from xgbjob_worker import http
from xgbjob_worker.protocol import Activity, HeartbeatRequest, HeartbeatResponse, Preload
from xgbjob_worker.rank.tracker_client import TrackerClient

PROBE_SECONDS = 1.0


@dataclass
class RankProgress:
    """How far a rank has got. Its task writes this, and every heartbeat carries it to the tracker."""

    activity: Activity = Activity.WAITING
    generation: int | None = None
    connecting: bool = False
    sketch_bins: int = 0
    checks: int = 0
    round: int = 0
    rounds: int = 0
    round_seconds: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    device: str | None = None
    preload: Preload | None = None


class Heartbeat:
    """Sends heartbeats without end. It alone writes the tracker client's `instructions`."""

    def __init__(
        self,
        tracker: TrackerClient,
        progress: RankProgress,
        work_seconds: Callable[[], float],
        on_change: Callable[[], None],
    ) -> None:
        """`work_seconds` gives the CPU time that shows work. `on_change` is told of new instructions."""
        self._tracker = tracker
        self._progress = progress
        self._work_seconds = work_seconds
        self._on_change = on_change
        self._probe_listener: socket.socket | None = None
        self._unreachable: list[int] | None = None

    def run(self) -> NoReturn:
        while True:
            self._beat()

    def _beat(self) -> None:
        """Sends one heartbeat. The tracker holds its answer back for a moment, unless it has news."""
        known = self._tracker.instructions
        heartbeat = HeartbeatRequest(
            instructions=known,
            cpu_seconds=self._work_seconds(),
            memory_bytes=peak_memory(),
            address=self._probe_address(),
            unreachable=self._unreachable if known.probe else None,
            **vars(self._progress),
        )
        if (answer := self._tracker.send("heartbeat", heartbeat.encode())) is None:
            return
        self._tracker.instructions = latest = HeartbeatResponse.model_validate_json(answer)
        if latest != known:
            self._on_change()
        if latest.probe != known.probe:
            self._unreachable = _unreachable(latest.probe)

    def _probe_address(self) -> tuple[str, int] | None:
        """Where peers can test whether they reach this rank: a port that only completes handshakes.

        Rabit's own ports would take a stray connection for a peer.
        """
        if self._probe_listener is None:
            if (host := self._tracker.own_host) is None or not self._tracker.meets_peers:
                return None
            self._probe_listener = http.listen(host, 0)
            self._probe_listener.setblocking(False)
        with contextlib.suppress(OSError):
            while True:
                self._probe_listener.accept()[0].close()
        host, port, *_ = self._probe_listener.getsockname()
        return host, port


def _unreachable(peers: dict[int, tuple[str, int]]) -> list[int]:
    """Probes all `peers` at once, and returns the ranks that do not answer."""

    def reachable(address: tuple[str, int]) -> bool:
        with contextlib.suppress(OSError), socket.create_connection(address, PROBE_SECONDS):
            return True
        return False

    with ThreadPoolExecutor(len(peers) or 1) as pool:
        return [rank for rank, ok in zip(peers, pool.map(reachable, peers.values()), strict=True) if not ok]


def peak_memory() -> int:
    """The most memory that this process has held, in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
