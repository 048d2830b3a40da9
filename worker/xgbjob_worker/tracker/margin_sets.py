"""The sets of margins that a tracker knows of, and which of them can still be of use. It does no I/O."""

import secrets
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from xgbjob_worker.checkpoint.margins import MarginIndex, Part

READ_SECONDS = 60
"""How long a set is kept for a rank that has stopped reading it, and has not said that it is done."""


@dataclass(eq=False)
class MarginSet:
    """The margins that the ranks of one generation had after one round."""

    index: MarginIndex
    """It lists the parts once the set is whole."""
    generation: int = -1
    on_scratch: bool = False
    durable: bool = False
    copy_failed: bool = False
    files: list[str] = field(default_factory=list)
    """The names of the listed parts on the scratch disk."""
    _offered: dict[str, Part] = field(default_factory=dict)
    _awaited: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.index.name

    @property
    def round(self) -> int:
        return self.index.round

    @property
    def whole(self) -> bool:
        return bool(self.files)

    def expect(self, rank: int, parts: Iterable[Part]) -> None:
        offered = {part_file(rank, position): part for position, part in enumerate(parts)}
        self._offered |= offered
        self._awaited |= offered.keys()

    def awaits(self, file: str) -> bool:
        return file in self._awaited

    def receive(self, file: str, checksum: int) -> None:
        """Notes a part. A generation's ranks share no row, so the set is whole once their rows add up."""
        self._offered[file] = self._offered[file]._replace(checksum=checksum)
        self._awaited.remove(file)
        if self._awaited:
            return
        rows: Counter[str] = Counter()
        for part in self._offered.values():
            rows[part.data_set] += part.rows
        if rows == Counter(self.index.rows):
            self.files, self.index = list(self._offered), self.index.replace(parts=[*self._offered.values()])
            self._offered = {}


def part_file(rank: int, position: int) -> str:
    return f"{rank}.{position}"


class MarginSets:
    """Owns the sets. It is not safe for several threads."""

    def __init__(self, round_: int, durable: MarginIndex | None) -> None:
        self._journal_round = self._writing_round = self._checkpoint_round = round_
        self.copying: MarginSet | None = None
        self._sets: dict[str, MarginSet] = {}
        self._readers: dict[int, tuple[MarginSet, float]] = {}
        self._latest = -1, -1
        """The generation and the round of the latest set that was offered."""
        self.freed: list[str] = []
        """The sets whose files on scratch are no longer needed."""
        if durable:
            files = [str(position) for position in range(len(durable.parts))]
            self._sets[durable.name] = MarginSet(durable, durable=True, files=files)

    def get(self, name: str) -> MarginSet | None:
        return self._sets.get(name)

    @property
    def durable(self) -> list[MarginSet]:
        return [each for each in self._sets.values() if each.durable]

    @property
    def scratch_bytes(self) -> int:
        return sum(each.index.size for each in self._sets.values() if each.on_scratch)

    @property
    def to_copy(self) -> MarginSet | None:
        """The set that belongs beside the checkpoints, and is not there."""
        best = self.newest(self._checkpoint_round)
        return None if best is None or best.durable or best.copy_failed else best

    def newest(self, upto: int, skip: Iterable[str] = ()) -> MarginSet | None:
        return next((each for each in self._whole() if each.round <= upto and each.name not in skip), None)

    def incoming(self, generation: int, offer: MarginIndex, fingerprint: str) -> MarginSet | None:
        """The set that an offer belongs to, or None if it is too late. The first offer makes it."""
        key = generation, offer.round
        if key > self._latest:
            self._latest = key
            self.drop(*(each for each in self._sets.values() if not each.whole))
            name = f"round-{offer.round:08d}-{secrets.token_hex(4)}"
            index = offer.replace(name=name, fingerprint=fingerprint, parts=[])
            self._sets[name] = MarginSet(index, generation)
        alike = (each for each in self._sets.values() if (each.generation, each.round) == key)
        return next((each for each in alike if not each.whole), None)

    def hold(self, rank: int, held: MarginSet | None) -> None:
        """Keeps a set for as long as this rank reads it."""
        self._readers.pop(rank, None)
        if held:
            self._readers[rank] = held, time.monotonic()

    def in_use(self) -> set[MarginSet]:
        since = time.monotonic() - READ_SECONDS
        read = {each for each, last in self._readers.values() if last > since}
        return read | {self.copying} if self.copying else read

    def make_room(self, wanted: MarginSet, room: int) -> bool:
        """Gives a set its place on scratch, if need be at the cost of older ones that are not in use."""
        spared = {*self.in_use(), self.to_copy}
        others = [each for each in self._whole() if each.on_scratch and each not in spared]
        if self.scratch_bytes - sum(each.index.size for each in others) + wanted.index.size > room:
            return False
        while self.scratch_bytes + wanted.index.size > room:
            self._evict(others.pop())
        wanted.on_scratch = True
        return True

    def note(self, journal_round: int, checkpoint_round: int) -> None:
        """Follows the checkpoints' writer, which takes the whole journal whenever it is done with a file."""
        if checkpoint_round >= self._writing_round:
            self._writing_round = journal_round
        self._journal_round, self._checkpoint_round = journal_round, checkpoint_round

    def rewind(self, round_: int) -> None:
        """Drops the sets of later rounds, whose trees are lost and may be grown differently."""
        self.drop(*(each for each in self._sets.values() if each.round > round_))

    def trim(self) -> None:
        """Keeps the sets that go with the last checkpoint, with the one being written and with the journal.

        Of later ones it keeps two, since the next segment may end just before the newest.
        """
        whole, in_use = self._whole(), self.in_use()
        ahead = [each for each in whole if each.round > self._journal_round]
        rounds = self._checkpoint_round, self._writing_round, self._journal_round
        useful = {*ahead[:2], *map(self.newest, rounds), *in_use}
        for each in [each for each in whole if each.durable][1:]:
            each.durable = each in in_use
        for each in whole:
            if each not in useful or not each.on_scratch:
                self._evict(each)

    def drop(self, *sets: MarginSet) -> None:
        for each in sets:
            each.durable = False
            self._evict(each)

    def take_freed(self) -> list[str]:
        freed, self.freed = self.freed, []
        return freed

    def _evict(self, evicted: MarginSet) -> None:
        if evicted.on_scratch:
            evicted.on_scratch = False
            self.freed.append(evicted.name)
        if not evicted.durable:
            self._sets.pop(evicted.name, None)

    def _whole(self) -> list[MarginSet]:
        """The newest comes first."""
        whole = (each for each in self._sets.values() if each.whole)
        return sorted(whole, key=lambda each: (each.round, each.generation), reverse=True)
