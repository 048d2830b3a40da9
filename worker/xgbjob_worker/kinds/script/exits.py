"""How one start of a script has ended, judged by the exits of its processes.

When one process dies its peers fail too, with ordinary exit codes and often sooner than the first is
missed. So a failure stands only once every worker that has not reported an exit has since been heard from.
"""

from dataclasses import dataclass, field

from xgbjob_worker.kinds.script.messages import Exit

SETTLE_SECONDS = 2
"""How long after a failure a peer's earlier death may still be reported."""
LOST_PEER_SECONDS = 15
"""The same, while all failures speak of a lost peer. The one that raised first may be slow to exit."""
LINGER_SECONDS = 5
"""How long Kubeflow's workers may go on after their master has succeeded."""


@dataclass
class Exits:
    """Collects the exits of one start's processes. With `master_decides`, rank 0's success counts."""

    size: int
    master_decides: bool
    by_rank: dict[int, tuple[float, Exit]] = field(default_factory=dict)
    """With the time of each, in that order."""

    def add(self, ended: Exit, now: float) -> bool:
        """Records an exit. Returns True for a death that ends this start at once."""
        self.by_rank.setdefault(ended.rank, (now, ended))
        return ended.by_signal and not ended.lost_peer and self._master_succeeded is None

    def succeeded(self, now: float) -> bool:
        complete = len(self.by_rank) == self.size
        if (moment := self._master_succeeded) is not None:
            return complete or now > moment + LINGER_SECONDS
        return complete and not self._failures

    def cause(self, heard: float) -> Exit | None:
        """Returns the first failure, once it stands.

        All workers with a running process were alive at the time `heard`.
        """
        failures = self._failures
        if not failures or self._master_succeeded is not None:
            return None
        moment, first = min(failures, key=lambda failure: failure[1].lost_peer)
        timeout = LOST_PEER_SECONDS if first.lost_peer else SETTLE_SECONDS
        return first if len(self.by_rank) == self.size or heard > moment + timeout else None

    @property
    def _failures(self) -> list[tuple[float, Exit]]:
        return [(moment, ended) for moment, ended in self.by_rank.values() if ended.code]

    @property
    def _master_succeeded(self) -> float | None:
        if self.master_decides and 0 in self.by_rank and self.by_rank[0][1].code == 0:
            return self.by_rank[0][0]
        return None
