"""The last lines of each attempt of a job's replicas, and the text file that they are kept in.

A line of that file is `TIME REPLICA.ATTEMPT TEXT`. A line is known by its time and its text, so it can be
added any number of times, in any order: that is how trackers and workers make up for each other's deaths.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from xgbjob_api.ledger import Loss
from xgbjob_api.text import printable_lines

TAIL_BYTES = 64 << 10
"""What is kept of one attempt."""
TOTAL_BYTES = 8 << 20
"""What is kept of a job. Many attempts share it evenly."""
MOST_ATTEMPTS = 2048
"""Beyond that, the attempts that have been silent for longest are dropped."""
LINE_CHARACTERS = 1000

_LINE = re.compile(r"(\d{4}-\d\d-\d\dT[\d:]{8}\.\d{6}Z) (tracker|worker-\d{1,6})\.(\d{1,9}) (.*)")


class Attempt(NamedTuple):
    """One pod, or one process under `xgbjob run`."""

    replica: str
    number: int


class KeptLine(NamedTuple):
    """One line of an attempt's output."""

    time: str
    attempt: Attempt
    text: str

    def encode(self) -> bytes:
        text = f"{self.time} {self.attempt.replica}.{self.attempt.number} {self.text}\n"
        return text.encode(errors="backslashreplace")


def timestamp(moment: datetime) -> str:
    """A line's time, in RFC 3339 and of one length, so that lines sort as text."""
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"


def parse(data: bytes) -> Iterator[KeptLine]:
    """Yields the lines of a file, and passes over whatever is not one."""
    for line in data.decode(errors="replace").split("\n"):
        if found := _LINE.fullmatch(line):
            yield KeptLine(found[1], Attempt(found[2], int(found[3])), found[4])


class _Tail:
    """One attempt's lines, encoded and in order of time."""

    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self._size = 0

    def add(self, line: bytes) -> None:
        place = bisect_left(self.lines, line)
        if self.lines[place : place + 1] != [line]:
            self.lines.insert(place, line)
            self._size += len(line)

    def trim(self, size: int) -> None:
        while self._size > size and len(self.lines) > 1:
            self._size -= len(self.lines.pop(0))


class LogTails:
    """The bounded tails of all attempts. It is not safe for several threads."""

    def __init__(self) -> None:
        self._tails: dict[Attempt, _Tail] = {}
        self._share = TAIL_BYTES

    def add(self, lines: Iterable[KeptLine]) -> None:
        """Adds the lines that are new, escaped and cut to length, and drops the oldest beyond the bounds."""
        for line in lines:
            tail = self._tails.get(line.attempt) or self._make_room(line.attempt)
            tail.add(line._replace(text=printable_lines(line.text)[:LINE_CHARACTERS]).encode())
            tail.trim(self._share)

    def last_words(self, loss: Loss) -> list[KeptLine]:
        """The lines that say why an attempt was lost, without those of its output that its tail has."""
        attempt, (first, *rest) = Attempt(loss.replica, loss.attempt), loss.message.split("\n")
        known = {line.text for line in parse(b"".join(self._tails.get(attempt, _Tail()).lines))}
        texts = [f"--- {loss.reason}: {first}", *(text for text in rest if text not in known)]
        end = loss.time + timedelta(milliseconds=998)  # Its time is cut to the second.
        return [
            KeptLine(timestamp(end + timedelta(microseconds=number)), attempt, text)
            for number, text in enumerate(texts)
        ]

    def encode(self) -> bytes:
        """The file, in order of time."""
        return b"".join(sorted(line for tail in self._tails.values() for line in tail.lines))

    def _make_room(self, attempt: Attempt) -> _Tail:
        if len(self._tails) == MOST_ATTEMPTS:
            del self._tails[min(self._tails, key=lambda each: self._tails[each].lines[-1])]
        if (len(self._tails) + 1) * self._share > TOTAL_BYTES:
            self._share //= 2
            for tail in self._tails.values():
                tail.trim(self._share)
        return self._tails.setdefault(attempt, _Tail())
