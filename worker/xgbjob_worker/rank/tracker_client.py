"""A rank's connection to whichever process is the tracker at the moment."""

import http.client
import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlencode, urlsplit

from xgbjob_api.protocol.report import TOKEN_HEADER
from xgbjob_worker.protocol import (
    LONG_POLL_SECONDS,
    RANK_HEADER,
    TRACKER_HEADER,
    Dismissed,
    HeartbeatResponse,
    RankId,
)

ANSWER_SECONDS = LONG_POLL_SECONDS + 4
RETRY_SECONDS = 0.05


class Interrupted(Exception):
    """What the rank was doing is no longer wanted, or no longer possible. It should start over."""


class TrackerClient:
    """Safe for several threads: each has a connection of its own."""

    meets_peers = True
    """Whether ranks connect to each other, and not only to the tracker."""

    def __init__(self, url: str, token: str, identity: RankId) -> None:
        self.identity = identity
        self.instructions = HeartbeatResponse()
        """The tracker's latest, kept current by the heartbeat."""
        self.address = urlsplit(url)
        self.own_host: str | None = None
        self._headers = {TOKEN_HEADER: token, RANK_HEADER: identity.model_dump_json()}
        self._connections = threading.local()
        self._standing: dict[str, bytes] = {}
        self._briefed = ""

    def send(
        self, path: str, body: bytes, tracker: str = "", timeout: float = ANSWER_SECONDS
    ) -> bytes | None:
        """One try. None if there is no answer yet."""
        try:
            connection = self._connect()
            connection.sock.settimeout(timeout)
            connection.request("POST", f"/v1/{path}", body, self._headers | {TRACKER_HEADER: tracker})
            response = connection.getresponse()
            answer = response.read()
        except (OSError, http.client.HTTPException) as error:
            self._disconnect(error)
            time.sleep(RETRY_SECONDS)
            return None
        match response.status:
            case HTTPStatus.OK:
                return answer
            case HTTPStatus.NO_CONTENT:
                return None
            case HTTPStatus.CONFLICT:
                time.sleep(RETRY_SECONDS)
                return None
            case HTTPStatus.GONE:
                raise Dismissed(answer.decode())
        raise RuntimeError(f"The tracker refused {path}: {response.status} {response.reason}")

    def ask(
        self, path: str, body: bytes = b"", *, wanted: Callable[[], bool], timeout: float = ANSWER_SECONDS
    ) -> bytes:
        """Tries until there is an answer, for as long as it is still `wanted`."""
        allowed = timeout
        while True:
            tracker, began = self.instructions.tracker, time.monotonic()
            if not wanted():
                break
            if tracker != self._briefed:
                self._brief(tracker)
            elif (answer := self.send(path, body, tracker, allowed)) is not None:
                return answer
            elif time.monotonic() - began >= allowed:
                # A slow tracker gets more time, so that a large request cannot fail forever. One that said
                # "not yet" gets none, since its node may vanish and leave the next try unanswered.
                allowed = min(allowed + timeout, 60 * timeout)
        raise Interrupted

    def tell(self, path: str, body: bytes, *, wanted: Callable[[], bool]) -> None:
        """Says something that every later tracker must be told too."""
        self.ask(path, body, wanted=wanted)
        self._standing[path] = body

    def _brief(self, tracker: str) -> None:
        if all(self.send(path, body, tracker) is not None for path, body in list(self._standing.items())):
            self._briefed = tracker

    def _connect(self) -> http.client.HTTPConnection:
        connection: http.client.HTTPConnection | None = getattr(self._connections, "open", None)
        if connection is None or connection.sock is None:
            self._connections.open = connection = self._new_connection()
            connection.connect()
            self.own_host = connection.sock.getsockname()[0]
        return connection

    def _new_connection(self) -> http.client.HTTPConnection:
        # A Service that is not programmed yet drops packets, and TCP would wait a second to resend.
        return http.client.HTTPConnection(self.address.netloc, timeout=0.3)

    def _disconnect(self, cause: Exception) -> None:
        self._connections.open.close()


def route(path: str, **query: object) -> str:
    return f"{path}?{urlencode(query)}"


@dataclass(frozen=True)
class TrackerPeers:
    """`Peers`, through the tracker."""

    link: TrackerClient
    world: int
    wanted: Callable[[], bool]

    @property
    def rank(self) -> int:
        return self.link.identity.rank

    def once(self, key: str, compute: Callable[[], bytes]) -> bytes:
        # Rank 0 computes what the tracker lacks, and the others wait for it. An empty answer means "lacks".
        known = self.link.ask(route("frozen", key=key), wanted=self.wanted)
        value = known[1:] if known else compute()
        self.link.tell(route("freeze", key=key), value, wanted=self.wanted)
        return value

    def gather(self, key: str, mine: bytes) -> list[bytes]:
        self.link.tell(route("offer", key=key, world=self.world), mine, wanted=self.wanted)
        answer = self.link.ask(route("gather", key=key, world=self.world), wanted=self.wanted)
        sizes, _, joined = answer.partition(b"\n")
        bounds = itertools.accumulate(map(int, sizes.split()), initial=0)
        return [joined[start:end] for start, end in itertools.pairwise(bounds)]
