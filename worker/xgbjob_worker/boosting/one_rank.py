"""Objectives whose model would depend on how ranks share the rows. Rank 0 trains those alone."""

from collections.abc import Callable
from dataclasses import dataclass

from xgbjob_worker.boosting.params.train_params import RELEASE
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import LoadResult

SUMMED_QUANTILES_SINCE = (3, 5)


def cause(objective: str) -> str | None:
    """Why this objective needs all rows in one process, if it does."""
    if objective == "survival:cox":
        return "survival:cox compares each row with all that outlive it"
    if objective in ("reg:absoluteerror", "reg:quantileerror") and RELEASE < SUMMED_QUANTILES_SINCE:
        return f"before XGBoost 3.5, {objective} needs a quantile of all of a leaf's rows"
    return None


def load(peers: Peers, objective: str, read: Callable[[Peers], LoadResult]) -> LoadResult:
    """Rank 0 reads all rows, and the others take its word for them."""
    mine = read(_Lead(peers)).encode() if peers.rank == 0 else b""
    loaded = LoadResult.model_validate_json(peers.gather("one-rank", mine)[0])
    note = f"One rank trains and {peers.world - 1} sit out, since {cause(objective)}: one worker is enough."
    return loaded.replace(own_rows=0 if peers.rank else loaded.own_rows, warnings=[*loaded.warnings, note])


@dataclass(frozen=True)
class _Lead:
    """The peers of rank 0 while it works by itself. What it freezes still holds for the life of the job."""

    peers: Peers
    rank = 0
    world = 1

    def once(self, key: str, compute: Callable[[], bytes]) -> bytes:
        return self.peers.once(key, compute)

    def gather(self, key: str, mine: bytes) -> list[bytes]:
        return [mine]
