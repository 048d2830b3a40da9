"""XGBoost's communicator, made safe to lose, and the few collective calls of our own.

None of these calls uses `xgboost.collective.broadcast`, which unpickles what a peer sends.
"""

import contextlib
import json
import os
import socket
import stat
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray
from xgboost import collective, config_context
from xgboost.core import XGBoostError

from xgbjob_worker.rank import nccl
from xgbjob_worker.rank.tracker_client import Interrupted

P = ParamSpec("P")
T = TypeVar("T")

GATHER_CHUNK = 1 << 22


class Communicator:
    """One generation's communicator. It belongs to the thread that opens it; any thread may sever it."""

    def __init__(self, arguments: Mapping[str, str | int], rank: int, tracker_port: int | None) -> None:
        # Ranks follow the task ids sorted as text. Without retries, a lost tracker is noticed at once.
        self._arguments = {**arguments, "dmlc_task_id": f"{rank:06d}", "dmlc_retry": 1}
        self._tracker_port = tracker_port
        self._earlier_sockets = set(_sockets().values())
        self._severed = False
        self.error: str | None = None
        """Says how a peer was lost, if one was."""
        self._is_lost = is_lost_server if "federated_rank" in arguments else is_lost_peer

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        """Joins the peers. Raises Interrupted if one is lost, and lets this rank's own errors through.

        After one of those it stays in the communicator, since leaving NCCL's would wait for the peers, and
        the error might never be reported. The process ends anyway.
        """
        try:
            collective.CommunicatorContext(**self._arguments).__enter__()
            yield
        except BaseException as error:
            lost = self._is_lost(error) or (self._severed and isinstance(error, XGBoostError))
            self.sever()  # Peers that wait for this rank must not wait for a farewell too.
            if lost:
                self.error = str(error).partition("Stack trace")[0].strip()
                _leave()
                raise Interrupted(self.error) from None
            if isinstance(error, Interrupted):
                _leave()
            raise
        _leave()

    def sever(self) -> None:
        """Makes whatever call is blocked on a peer fail now.

        A peer on a vanished node never closes its connections, and XGBoost has no way to cancel a call. So
        this shuts down the sockets that appeared with the communicator, but for those to our own tracker.
        """
        self._severed = True
        for descriptor, inode in _sockets().items():
            if inode not in self._earlier_sockets:
                with contextlib.suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as connection:
                    if connection.family != socket.AF_UNIX and _peer_port(connection) != self._tracker_port:
                        connection.shutdown(socket.SHUT_RDWR)


def _leave() -> None:
    """Leaves the communicator. After a lost peer this fails at length, and a first try may not leave it."""
    _finalize()
    if collective.is_distributed():  # The next model that this thread loaded would be broadcast.
        _finalize()


def _finalize() -> None:
    with contextlib.suppress(XGBoostError), config_context(verbosity=0):
        collective.finalize()


def is_lost_peer(error: BaseException) -> bool:
    """Whether an error means a broken connection to a peer. Only the source file in its text tells.

    The same files report what is wrong with this rank's own GPU, or with its NCCL.
    """
    own = "cudaError" in str(error) or nccl.remedy_for(error)
    return isinstance(error, XGBoostError) and "/collective/" in str(error) and not own


def is_lost_server(error: BaseException) -> bool:
    """Whether a party's error means a broken connection to the federated server.

    `is_lost_peer` would not do: between parties, an error in the labels also comes from the collective code.
    """
    return isinstance(error, XGBoostError) and "RPC failed" in str(error)


def _sockets() -> dict[int, int]:
    """The inode of each open socket, by descriptor."""
    found = {}
    for entry in Path("/dev/fd").iterdir():
        with contextlib.suppress(OSError):
            status = os.fstat(int(entry.name))
            if stat.S_ISSOCK(status.st_mode):
                found[int(entry.name)] = status.st_ino
    return found


def _peer_port(connection: socket.socket) -> int:
    try:
        return int(connection.getpeername()[1])
    except OSError:
        return 0


def alone(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Does work in which XGBoost must not wait for peers, as it would to build a matrix or load a model."""
    if not collective.is_distributed():
        return work(*args, **kwargs)
    with ThreadPoolExecutor(1, "alone") as thread:  # A communicator belongs to one thread.
        return thread.submit(work, *args, **kwargs).result()


def on_any_rank(flag: bool) -> bool:
    """Whether the flag is set on any rank."""
    return bool(collective.allreduce(np.array([flag], np.int32), collective.Op.MAX)[0])


def allreduce_sum(values: NDArray[Any]) -> NDArray[Any]:
    """The sums over all ranks."""
    return _reduced(values, collective.Op.SUM)


def allreduce_max(values: NDArray[Any]) -> NDArray[Any]:
    """The maxima over all ranks."""
    return _reduced(values, collective.Op.MAX)


def _reduced(values: NDArray[Any], operation: collective.Op) -> NDArray[Any]:
    return collective.allreduce(values.ravel(), operation).reshape(values.shape)


class RowGatherer:
    """Gathers all ranks' rows in rank order, and knows where this rank's lie among them."""

    def __init__(self, rows: int) -> None:
        sizes = np.zeros(collective.get_world_size(), np.int64)
        sizes[collective.get_rank()] = rows
        sizes = allreduce_sum(sizes)
        self.start, self.size = int(sizes[: collective.get_rank()].sum()), int(sizes.sum())

    def of(self, mine: NDArray[Any]) -> NDArray[Any]:
        """Returns all ranks' rows, on every rank."""
        rows = np.zeros((self.size, *mine.shape[1:]), np.float32)
        rows[self.start : self.start + len(mine)] = mine
        return allreduce_sum(rows)


def allgather(mine: NDArray[Any]) -> NDArray[Any]:
    """Joins all ranks' vectors of 32-bit or 64-bit values in rank order, bit for bit, on every rank."""
    if not collective.is_distributed():
        return mine
    rows = RowGatherer(len(mine))
    bits = np.zeros(rows.size, f"i{mine.itemsize}")
    bits[rows.start : rows.start + len(mine)] = mine.view(bits.dtype)
    return (allreduce_sum(bits) if rows.size else bits).view(mine.dtype)


def first_text(mine: str) -> str:
    """The text of the first rank that has any, on every rank."""
    joined = allgather(np.frombuffer(f"{mine}\0".encode("utf-32-le"), np.int32)).tobytes()
    return joined.decode("utf-32-le").lstrip("\0").partition("\0")[0]


def exchange(mine: Any) -> list[Any]:
    """Every rank's value, which travels as JSON."""
    line = json.dumps(mine).encode() + b"\n"
    words = np.frombuffer(b" " * (-len(line) % 4) + line, np.int32)
    return [json.loads(each) for each in allgather(words).tobytes().splitlines()]


def same_on_all_ranks(digest: str) -> bool:
    """Whether all ranks give the same hexadecimal digest."""
    mine = np.frombuffer(bytes.fromhex(digest), np.uint8).astype(np.int32)
    most, least = allreduce_max(np.array([mine, -mine]))
    return bool((most == -least).all())


def gather_to_first(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns all ranks' values on rank 0, flattened and in rank order, and nothing on the others."""
    rank, values = collective.get_rank(), values.ravel()
    rows = RowGatherer(values.size)
    offset, size = rows.start, rows.size
    gathered = np.empty(size if rank == 0 else 0, np.float32)
    for start in range(0, size, GATHER_CHUNK):
        chunk = np.zeros(min(GATHER_CHUNK, size - start), np.float32)
        mine = values[max(start - offset, 0) : max(start + chunk.size - offset, 0)]
        chunk[max(offset - start, 0) :][: mine.size] = mine
        chunk = allreduce_sum(chunk)
        if rank == 0:
            gathered[start : start + chunk.size] = chunk
    return gathered
