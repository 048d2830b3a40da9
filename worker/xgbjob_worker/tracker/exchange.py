"""The tracker's side of `Peers`: values that ranks leave for each other."""

from collections import defaultdict


class PeerExchange:
    """Owns the values that ranks have offered each other, by the size of the world and a key."""

    def __init__(self) -> None:
        self._offers: dict[tuple[int, str], dict[int, bytes]] = defaultdict(dict)
        self.bins: dict[str, bytes] = {}
        """The bins that the ranks have agreed on, by binning, which hold in a world of any size."""

    def add(self, world: int, key: str, rank: int, value: bytes) -> bool:
        """Keeps each rank's first value, which its peers may already have acted on. True once all are in."""
        offers = self._offers[world, key]
        offers.setdefault(rank, value)
        return len(offers) == world

    def gathered(self, world: int, key: str) -> bytes | None:
        """Packs all ranks' values, after a line with their sizes. None while one is missing."""
        offers = self._offers[world, key]
        if len(offers) < world:
            return None
        values = [offers[rank] for rank in range(world)]
        return " ".join(str(len(value)) for value in values).encode() + b"\n" + b"".join(values)
