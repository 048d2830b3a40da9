"""Sends a rank's margins to the tracker, and fetches those of any rows."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xgbjob_worker.checkpoint.margins import PART_BYTES, VALUE_BYTES, MarginIndex, Part, pack_part, unseal
from xgbjob_worker.protocol import Dismissed
from xgbjob_worker.rank.row_runs import Runs
from xgbjob_worker.rank.tracker_client import Interrupted, TrackerClient, route

log = logging.getLogger(__name__)

SEND_SECONDS = 30
"""How long a part is tried before its margins are given up, so that `wait` outlasts no hanging disk."""

Numbers = Mapping[str, NDArray[np.int64]]
"""The global numbers of a rank's rows, by data set, in the order in which it holds them."""


@dataclass(frozen=True)
class Margins:
    """The margins of a rank's rows after some rounds. Nobody writes to the arrays."""

    round: int
    values: Mapping[str, NDArray[np.float32]]
    """By data set: a row for each of the rank's, and a column for each of the model's outputs."""


class Cut(NamedTuple):
    """The rows of a rank that make up one part of every set."""

    part: Part
    rows: slice
    numbers: bytes


def cuts_of(numbers: Numbers, outputs: int) -> list[Cut]:
    """Cuts a rank's rows into parts, once for all sets. They take far less memory than the numbers."""
    most = max(1, PART_BYTES // (outputs * VALUE_BYTES))
    return [cut for name, own in numbers.items() for cut in _cuts(name, own, range(len(own)), most)]


class MarginStore:
    """The tracker's margins, as one generation of one rank uses them. They are a cache, and may be gone."""

    def __init__(self, tracker: TrackerClient, wanted: Callable[[], bool]) -> None:
        self.fit_start = 0
        """The journal's round from which callers count theirs. Sets up to there are of other trees."""
        self._tracker, self._wanted = tracker, wanted
        self._changed = threading.Condition()
        self._next: tuple[Margins, Sequence[Cut], Mapping[str, int]] | None = None
        self._started = self._sending = self._closed = False

    @property
    def busy(self) -> bool:
        """Whether margins are still being sent."""
        with self._changed:
            return not self._closed and (self._sending or self._next is not None)

    def put(self, margins: Margins, cuts: Sequence[Cut], rows: Mapping[str, int]) -> None:
        """Sends margins in the background. `rows` counts those of all ranks, by data set."""
        with self._changed:
            self._next = Margins(self.fit_start + margins.round, margins.values), cuts, rows
            self._changed.notify_all()
            if not self._started:
                self._started = True
                threading.Thread(target=self._run, name="margins", daemon=True).start()

    def wait(self) -> None:
        """Returns once all that was put has arrived, or has been given up."""
        with self._changed:
            self._changed.wait_for(lambda: not self.busy)

    def newest(self, numbers: Numbers, upto: int) -> Margins | None:
        """Fetches these rows' margins after the most rounds that are stored, but at most `upto`."""
        tried: list[str] = []
        margins, upto = None, self.fit_start + upto
        while margins is None and (found := self._ask("find_margins", upto=upto, skip=",".join(tried))):
            index = MarginIndex.model_validate_json(found)
            if index.round <= self.fit_start:
                break
            tried.append(index.name)
            try:
                values = {name: self._fetch(index, name, each) for name, each in numbers.items()}
                margins = Margins(index.round - self.fit_start, values)
            except ValueError as error:
                log.warning("Passing over the margins of round %d: %s", index.round, error)
        if margins:
            self._ask("release_margins")
        return margins

    def close(self) -> None:
        """Drops what has not been sent."""
        with self._changed:
            self._closed, self._next = True, None
            self._changed.notify_all()

    def _run(self) -> None:
        try:
            while self._send_next():
                pass
        finally:
            self.close()
            self._tracker.hang_up()

    def _send_next(self) -> bool:
        with self._changed:
            self._sending = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._closed or self._next)
            if self._closed or self._next is None:
                return False
            put, self._next, self._sending = self._next, None, True
        with suppress(Interrupted, Dismissed):  # The main thread learns of both by itself.
            self._send(*put)
        return True

    def _send(self, margins: Margins, cuts: Sequence[Cut], rows: Mapping[str, int]) -> None:
        outputs = max(values.shape[1] for values in margins.values.values())
        if not cuts:
            return
        parts = [cut.part for cut in cuts]
        offer = MarginIndex(round=margins.round, outputs=outputs, rows=dict(rows), parts=parts)
        name = self._post("offer_margins", offer.encode()).decode()
        for position, cut in enumerate(cuts if name else ()):
            values = np.ascontiguousarray(margins.values[cut.part.data_set][cut.rows], "<f4")
            part = pack_part(margins.round, cut.numbers, values.data)
            if not self._post(route("add_margins", name=name, part=position), part):
                return

    def _fetch(self, index: MarginIndex, data_set: str, numbers: NDArray[np.int64]) -> NDArray[np.float32]:
        """Picks these rows out of the parts that have any. Raises ValueError unless all are there."""
        values, missing = np.empty((len(numbers), index.outputs), np.float32), np.ones(len(numbers), bool)
        order = np.argsort(numbers) if (numbers[1:] < numbers[:-1]).any() else None
        ascending = numbers if order is None else numbers[order]
        for position, part in self._in_turn(index):
            first, end = np.searchsorted(ascending, [part.lowest, part.highest + 1])
            if part.data_set != data_set or not missing[first:end].any():
                continue
            stored, own = Runs.decode(self._read(index, position)).find(ascending)
            if len(own):
                runs = Runs.of(stored)
                ranges = np.column_stack([runs.starts, runs.ends]) * index.outputs * VALUE_BYTES
                picked = np.frombuffer(self._read(index, position, ranges.astype("<u4").tobytes()), "<f4")
                values[own if order is None else order[own]] = picked.reshape(len(own), index.outputs)
                missing[own] = False
        if missing.any():
            raise ValueError("they lack some of this rank's rows")
        return values

    def _in_turn(self, index: MarginIndex) -> list[tuple[int, Part]]:
        """The parts, from another one on for each rank. A new tracker then reads its bucket in parallel."""
        parts, world = list(enumerate(index.parts)), max(1, self._tracker.instructions.world)
        first = len(parts) * self._tracker.identity.rank // world
        return parts[first:] + parts[:first]

    def _read(self, index: MarginIndex, position: int, ranges: bytes = b"") -> memoryview:
        if not (answer := self._ask("read_margins", ranges, name=index.name, part=position)):
            raise ValueError("the tracker no longer has them")
        return unseal(answer)

    def _ask(self, path: str, body: bytes = b"", **query: object) -> bytes:
        return self._tracker.ask(route(path, **query), body, wanted=self._wanted)

    def _post(self, path: str, body: bytes) -> bytes:
        deadline = time.monotonic() + SEND_SECONDS
        return self._tracker.ask(
            path, body, wanted=lambda: not self._closed and self._wanted() and time.monotonic() < deadline
        )


def _cuts(data_set: str, numbers: NDArray[np.int64], rows: range, most: int) -> Iterator[Cut]:
    """Cuts some rows into parts of `most`, or of fewer where their numbers are scattered."""
    for start in rows[::most]:
        end = min(start + most, rows.stop)
        runs = Runs.of(numbers[start:end])
        if len(encoded := runs.encode()) > PART_BYTES // 4:
            yield from _cuts(data_set, numbers, range(start, end), (end - start + 1) // 2)
        else:
            part = Part(data_set, end - start, int(runs.starts.min()), int(runs.ends.max()) - 1)
            yield Cut(part, slice(start, end), encoded)
