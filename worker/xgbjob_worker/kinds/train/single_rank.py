"""Loads a job whose objective needs all rows in one process. Rank 0 trains it alone."""

from collections.abc import Callable
from dataclasses import dataclass

from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import LoadResult


def load_on_rank_zero(peers: Peers, cause: str, load: Callable[[Peers], LoadResult]) -> LoadResult:
    """Has rank 0 `load` all rows, and gives the other ranks its result."""
    mine = load(_RankZeroAlone(peers)).encode() if peers.rank == 0 else b""
    loaded = LoadResult.model_validate_json(peers.gather("one-rank", mine)[0])
    note = f"One rank trains and {peers.world - 1} sit out, since {cause}: one worker is enough."
    return loaded.replace(own_rows=0 if peers.rank else loaded.own_rows, warnings=[*loaded.warnings, note])


@dataclass(frozen=True)
class _RankZeroAlone:
    """The peers of rank 0 while it works by itself. What it freezes still holds for the life of the job."""

    peers: Peers
    rank = 0
    world = 1

    def once(self, key: str, compute: Callable[[], bytes]) -> bytes:
        return self.peers.once(key, compute)

    def gather(self, key: str, mine: bytes) -> list[bytes]:
        return [mine]
