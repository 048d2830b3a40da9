"""A rank's client for whichever process is the tracker at the moment."""

import contextlib
import itertools
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from http.client import responses
from urllib.parse import urlencode, urlsplit

from xgbjob_api.retry import Backoff
from xgbjob_worker.http import Client
from xgbjob_worker.protocol import (
    LONG_POLL_SECONDS,
    RANK_HEADER,
    ROUTE_PREFIX,
    TRACKER_HEADER,
    Dismissed,
    HeartbeatResponse,
    RankId,
)

ANSWER_SECONDS = LONG_POLL_SECONDS + 4
RENEW_SECONDS = 5
"""The age at which a connection is made anew. An open one outlasts the Service's move to a new tracker, and
the old tracker goes on answering if its node is cut off from the API server alone."""


class Interrupted(Exception):
    """What the rank was doing is no longer wanted, or no longer possible. It should start over."""


class _ThreadState(threading.local):
    """One thread's connection, and how many of its tries in a row have failed."""

    def __init__(self, make_client: Callable[[], Client]) -> None:
        self.client = make_client()
        self.failures = 0
        self._make_client = make_client
        self._renewed_at = time.monotonic()

    def renew_if_old(self) -> None:
        """Keeps the old connection if no new one opens: a tracker that is stopping still needs the rounds."""
        if time.monotonic() - self._renewed_at > RENEW_SECONDS:
            self._renewed_at, fresh = time.monotonic(), self._make_client()
            with contextlib.suppress(OSError):
                fresh.connect()
                self.client.close()
                self.client = fresh


class TrackerClient:
    """Sends a rank's requests, and repeats them while the tracker is away or being replaced.

    It is safe for several threads: each has a connection of its own.
    """

    meets_peers = True
    """Whether ranks connect to each other, and not only to the tracker."""
    connect_seconds: float = 0.3
    """A Service that is not programmed yet drops packets, and TCP would wait a second to resend."""
    retry = Backoff(first=0.05, longest=0.05)
    """The pace stays quick, since every pause adds to the time that a recovery takes."""

    def __init__(self, url: str, credentials: str | ssl.SSLContext, identity: RankId) -> None:
        self.identity = identity
        self.instructions = HeartbeatResponse()
        """The tracker's latest, kept current by the heartbeat."""
        self.address = urlsplit(url)
        self.own_host: str | None = None
        """This worker's IP address on the way to the tracker, once it has connected."""
        self._rank_header = {RANK_HEADER: identity.model_dump_json()}
        self._thread = _ThreadState(lambda: Client(url, credentials, connect_timeout=self.connect_seconds))
        self._told: dict[str, bytes] = {}
        """What every tracker must be told, by route."""
        self._up_to_date = ""
        """The tracker that has been told all of that."""

    def send(
        self, path: str, body: bytes, tracker: str = "", timeout: float = ANSWER_SECONDS
    ) -> bytes | None:
        """Tries a request once, and pauses if that fails. Returns None if there is no answer yet."""
        self._thread.renew_if_old()
        client, headers = self._thread.client, self._rank_header | {TRACKER_HEADER: tracker}
        try:
            self.own_host = client.connect()
            self._on_connected()
            status, answer = client.post(ROUTE_PREFIX + path, body, headers=headers, timeout=timeout)
        except OSError as error:
            self._on_unreachable(error)
            self._pause()
            return None
        match status:
            case HTTPStatus.OK | HTTPStatus.NO_CONTENT:
                self._thread.failures = 0
                return answer if status == HTTPStatus.OK else None
            case HTTPStatus.CONFLICT:
                self._pause()
                return None
            case HTTPStatus.GONE:
                raise Dismissed(answer.decode())
        raise RuntimeError(f"The tracker refused {path}: {status} {responses.get(status, '')}")

    def ask(
        self, path: str, body: bytes = b"", *, wanted: Callable[[], bool], timeout: float = ANSWER_SECONDS
    ) -> bytes:
        """Repeats a request until it is answered. Raises Interrupted once it is no longer `wanted`."""
        allowed = timeout
        while True:
            tracker, began = self.instructions.tracker, time.monotonic()
            if not wanted():
                raise Interrupted
            if tracker != self._up_to_date:
                self._tell_again(tracker)
            elif (answer := self.send(path, body, tracker, allowed)) is not None:
                return answer
            elif time.monotonic() - began >= allowed:
                # A slow tracker gets more time, so that a large request cannot fail forever. One that said
                # "not yet" gets none, since its node may vanish and leave the next try unanswered.
                allowed = min(allowed + timeout, 60 * timeout)

    def tell(self, path: str, body: bytes, *, wanted: Callable[[], bool]) -> None:
        """Sends something that every later tracker must be told too."""
        self.ask(path, body, wanted=wanted)
        self._told[path] = body

    def mention(self, path: str, body: bytes) -> None:
        """Like `tell`, but tries only once, so that no work waits for a tracker that is away."""
        self._told[path] = body
        self.send(path, body, self.instructions.tracker)

    def hang_up(self) -> None:
        """Closes the calling thread's connection, before that thread ends."""
        self._thread.client.close()

    def _tell_again(self, tracker: str) -> None:
        if all(self.send(path, body, tracker) is not None for path, body in list(self._told.items())):
            self._up_to_date = tracker

    def _pause(self) -> None:
        self._thread.failures += 1
        time.sleep(self.retry.delay(self._thread.failures))

    def _on_connected(self) -> None:
        """Called before each request, once its connection is open."""

    def _on_unreachable(self, cause: OSError) -> None:
        """Called when a try gets no answer. A subclass may give up here, by raising Dismissed."""


def route(path: str, **query: object) -> str:
    """Joins a route and its query."""
    return f"{path}?{urlencode(query)}"


@dataclass(frozen=True)
class TrackerPeers:
    """Implements `Peers` through the tracker, which remembers the values for a rank's replacement."""

    tracker: TrackerClient
    rank: int
    world: int
    wanted: Callable[[], bool]

    def once(self, key: str, compute: Callable[[], bytes]) -> bytes:
        # Rank 0 computes what the tracker lacks, and the others wait for it. An empty answer means "lacks".
        known = self.tracker.ask(route("frozen", key=key, rank=self.rank), wanted=self.wanted)
        value = known[1:] if known else compute()
        self.tracker.tell(route("freeze", key=key), value, wanted=self.wanted)
        return value

    def gather(self, key: str, mine: bytes) -> list[bytes]:
        offer = route("offer", key=key, rank=self.rank, world=self.world)
        self.tracker.tell(offer, mine, wanted=self.wanted)
        answer = self.tracker.ask(route("gather", key=key, world=self.world), wanted=self.wanted)
        sizes, _, joined = answer.partition(b"\n")
        bounds = itertools.accumulate(map(int, sizes.split()), initial=0)
        return [joined[start:end] for start, end in itertools.pairwise(bounds)]
