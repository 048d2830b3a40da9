"""Keeps the ranks' margins: a few sets on scratch, and one beside the checkpoints.

They are a cache, so no storage error leaves this module. Only one part for each request is in memory.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from xgbjob_worker.checkpoint.margins import RANGE, MarginIndex, checksum_of, seal, unpack_part
from xgbjob_worker.tracker.margin_files import DurableMargins, ScratchMargins
from xgbjob_worker.tracker.margin_sets import MarginSet, MarginSets, part_file

log = logging.getLogger(__name__)

COPY_SECONDS = 20
"""How long a suspension waits for margins to be copied, and the job's end for them to be deleted."""


class MarginKeeper:
    """Serves the ranks' requests, and copies and deletes on a thread of its own.

    `note`, `rewind` and `settled` are quick. Call all else without the job's lock.
    """

    def __init__(
        self, scratch: ScratchMargins, durable: DurableMargins, round_: int, on_settled: Callable[[], None]
    ) -> None:
        """`round_` is that of the checkpoints."""
        self._scratch, self._durable, self._on_settled = scratch, durable, on_settled
        self._changed = threading.Condition()
        self._writing = threading.Lock()
        """Held while the durable files change. It is taken before `_changed`."""
        self._freeing = threading.Lock()
        self._may_copy = True
        self._closed = self._cleared = False
        self._due: tuple[MarginSet | None, float] = None, 0
        """The set that is to be copied, and since when."""
        self._stored: set[str] | None = None
        """The sets that have durable files, once that is known."""
        self._warned: set[str] = set()
        found = None
        try:
            found = durable.load(round_)
        except OSError as error:
            self._warn("read", error)
        self._sets = MarginSets(round_, found)
        threading.Thread(target=self._run, name="margins", daemon=True).start()

    @property
    def settled(self) -> bool:
        """Whether the last checkpoint's margins lie beside it, or are not worth waiting for."""
        with self._changed:
            due, since = self._due
            return due is None or time.monotonic() - since > COPY_SECONDS

    def note(self, journal_round: int, checkpoint_round: int) -> None:
        with self._changed:
            self._sets.note(journal_round, checkpoint_round)
            self._review()

    def rewind(self, round_: int) -> None:
        """Notes that a generation starts from this round."""
        with self._changed:
            self._sets.rewind(round_)
            self._review()

    def offer(self, generation: int, rank: int, offer: MarginIndex) -> str:
        """Returns the name of the set that a rank should send its parts to, or nothing."""
        try:
            with self._changed:
                held = self._sets.scratch_bytes
            room = self._scratch.room(held)
            with self._changed:
                incoming = self._sets.incoming(generation, offer, self._durable.fingerprint)
                if incoming is None or self._closed:
                    return ""
                if not (incoming.on_scratch or self._sets.make_room(incoming, room)):
                    self._sets.drop(incoming)
                    if offer.size > room:
                        self._warn("kept", _no_room("the tracker's scratch disk", offer))
                    return ""
                incoming.expect(rank, offer.parts)
            self._free_scratch()
            self._scratch.create(incoming.name)
        except OSError as error:
            self._warn("kept", error)
            return ""
        return incoming.name

    def add(self, name: str, rank: int, position: int, data: bytes) -> bool:
        """Stores a part, and says whether the next is wanted. It is verified only if it is ever read."""
        file = part_file(rank, position)
        with self._changed:
            if (incoming := self._sets.get(name)) is None:
                return False
            if not incoming.awaits(file):  # Our answer was lost, and the rank has sent it again.
                return True
        try:
            self._scratch.write(name, file, data)
        except OSError as error:
            self._give_up(incoming, "kept", error)
            return False
        with self._changed:
            if incoming.awaits(file):
                incoming.receive(file, checksum_of(data))
            if incoming.whole:
                self._review()
        return True

    def find(self, rank: int, upto: int, skip: Collection[str]) -> MarginIndex | None:
        """The newest whole set of at most so many rounds, which is then kept until the rank is done."""
        with self._changed:
            self._sets.hold(rank, found := self._sets.newest(upto, skip))
            held = self._sets.scratch_bytes
        if found and not found.on_scratch:  # All ranks will read it, and a bucket is slow.
            with suppress(OSError):
                room = self._scratch.room(held)
                with self._changed:
                    cached = found.on_scratch or self._sets.make_room(found, room)
                self._free_scratch()
                if cached:
                    self._scratch.create(found.name)
        return found.index if found else None

    def read(self, name: str, rank: int, position: int, ranges: bytes) -> bytes:
        """Seals these ranges of a part's values, or with none its row numbers. Empty if the part is gone."""
        with self._changed:
            found = self._sets.get(name)
            if not (found and position < len(found.files)):
                return b""
            self._sets.hold(rank, found)
        try:
            _, numbers, values = self._load(found, position)
        except ConnectionError as error:  # The next rank may have more luck.
            self._warn("read", error)
            return b""
        except (OSError, ValueError) as error:
            self._give_up(found, "read", error)
            return b""
        picked = bytearray()
        for start, end in RANGE.iter_unpack(ranges):
            picked += values[start:end]
        return seal(picked if ranges else numbers)

    def release(self, rank: int) -> None:
        with self._changed:
            self._sets.hold(rank, None)
            self._review()

    def give_way(self) -> None:
        """Deletes the durable margins and writes no more, since a volume is full."""
        with self._changed:
            self._stop_copying()
        self._warn("copied", "they have given way on a full volume")
        self._sweep()

    def close(self) -> None:
        """Deletes all margins, and waits for that a while."""
        with self._changed:
            self._closed = True
            self._sets.rewind(-1)
            self._stop_copying()
            self._changed.wait_for(lambda: self._cleared, COPY_SECONDS)

    def _stop_copying(self) -> None:
        self._may_copy = False
        for each in self._sets.durable:
            each.durable = False
        self._review()

    def _review(self) -> None:
        """Draws the conclusions from a change. Hold `_changed`."""
        self._sets.trim()
        if (due := self._sets.to_copy if self._may_copy else None) is not self._due[0]:
            self._due = due, time.monotonic()
        self._changed.notify_all()

    def _load(self, found: MarginSet, position: int) -> tuple[bytes, memoryview, memoryview]:
        """A verified part, with its numbers and its values, from either place."""
        try:
            data = self._scratch.read(found.name, found.files[position])
            return data, *unpack_part(data, found.index, position)
        except (OSError, ValueError):
            if not found.durable:
                raise
        data = self._durable.read(found.name, position)
        numbers, values = unpack_part(data, found.index, position)
        with suppress(OSError):
            self._scratch.write(found.name, found.files[position], data)
        return data, numbers, values

    def _give_up(self, lost: MarginSet, verb: str, error: Exception) -> None:
        with self._changed:
            if self._sets.get(lost.name):  # Or else its files are rightly gone.
                self._warn(verb, error)
            self._sets.drop(lost)
            self._review()

    def _free_scratch(self) -> None:
        """Returns once the room that was counted as free is so, whichever thread began to free it."""
        with self._freeing:
            with self._changed:
                freed = self._sets.take_freed()
            for name in freed:
                self._scratch.remove(name)

    def _run(self) -> None:
        while not self._cleared:
            with self._changed:
                self._changed.wait_for(self._has_work)
                closed, due = self._closed, self._due[0]
                self._sets.copying = due
            self._free_scratch()
            if due:
                self._copy(due)
            if closed or due or self._stored != self._durable_names():
                self._sweep()
            with self._changed:
                self._cleared = closed
                self._review()
            if due:
                self._on_settled()

    def _has_work(self) -> bool:
        return bool(self._closed or self._due[0] or self._sets.freed or self._stored != self._durable_names())

    def _durable_names(self) -> set[str]:
        with self._changed:
            return {each.name for each in self._sets.durable}

    def _copy(self, due: MarginSet) -> None:
        copied = False
        try:
            self._make_durable_room(due)
            for position in range(len(due.files)):
                with self._writing:
                    if not (self._may_copy and self._sets.get(due.name)):
                        return
                    self._durable.write(due.name, position, self._load(due, position)[0])
            with self._writing:
                if self._may_copy:
                    self._durable.commit(due.index)
                    copied = True
        except ValueError as error:
            self._give_up(due, "read", error)
        except OSError as error:
            self._warn("copied", error)
        finally:
            with self._changed:
                due.durable, due.copy_failed = copied and self._may_copy, not copied
                self._sets.copying = None
                self._sets.trim()

    def _make_durable_room(self, due: MarginSet) -> None:
        """Deletes the earlier set first if the volume has no room for both. Raises if it has none for one."""
        with self._changed:
            earlier = self._sets.durable
        held = sum(each.index.size for each in earlier)
        if self._durable.fits(due.index.size, held):
            return
        fits_alone = self._durable.fits(due.index.size, held, replacing=True)
        with self._changed:
            in_use = self._sets.in_use()
            for each in earlier:
                each.durable = each.durable and each in in_use and not each.on_scratch
            self._sets.trim()
        self._sweep()
        if not fits_alone or self._durable_names():
            raise OSError(_no_room("the checkpoints' volume", due.index))

    def _sweep(self) -> None:
        """Deletes the durable files that belong to no durable set."""
        with self._writing:
            self._stored = self._durable_names()
            try:
                self._durable.keep_only(self._stored)
            except OSError as error:
                self._warn("deleted", error)

    def _warn(self, verb: str, cause: object) -> None:
        """Logs the first failure of each kind."""
        if verb not in self._warned:
            self._warned.add(verb)
            effect = "" if verb == "deleted" else ", so a recovery may replay more trees"
            log.warning("Margins cannot be %s%s: %s", verb, effect, cause)


def _no_room(place: str, index: MarginIndex) -> str:
    return f"{place} cannot spare {index.size / (1 << 20):.1f} MiB"
