"""Checkpoint files.

`round-00000120.zip` holds rounds 0 to 120, and `round-00000130-after-00000120.zip` the ten that follow. A
full one is written whenever the rounds have doubled since the last, so all writes together stay within a
small multiple of the final model's size.
"""

import logging
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from xgbjob_api.reasons import Reason
from xgbjob_worker.checkpoint.archive import pack, unpack
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.storage import Folder
from xgbjob_worker.storage.errors import fails_job

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class Span(NamedTuple):
    """The rounds that one checkpoint file holds."""

    start: int
    end: int

    @property
    def name(self) -> str:
        return f"round-{self.end:08d}" + (f"-after-{self.start:08d}" if self.start else "") + ".zip"


class CheckpointFiles:
    """Reads and writes the checkpoint files of one fingerprint, and keeps the last `keep` full ones."""

    def __init__(self, folder: Folder, fingerprint: str, keep: int) -> None:
        self.folder = folder
        self.newest: Span | None = None
        self.damaged: list[str] = []
        """The files that `load` passed over."""
        self._labels = {"formatVersion": FORMAT_VERSION, "fingerprint": fingerprint}
        self._keep = keep
        self._saved: list[Segment] = []
        self._full_rounds: list[int] = []

    def load(self) -> list[Segment]:
        """Reads the newest full checkpoint that verifies, and the increments that verify and follow on."""
        spans = sorted(self._spans(), key=lambda span: -span.end)
        following: dict[int, list[Span]] = {}
        for span in spans:
            following.setdefault(span.start, []).append(span)
        segments: list[Segment] = []
        while more := self._first_whole(following.get(segments[-1].end if segments else 0, []), segments):
            if not segments:
                self._full_rounds = sorted(span.end for span in following[0] if span.end <= more[-1].end)
            segments += more
            self.newest = Span(more[0].start, more[-1].end)
        self._saved = list(segments)
        return segments

    def save(self, segments: list[Segment]) -> int:
        """Writes what is new in `segments`, and returns its size. A failure harms no earlier file."""
        held = len(self._saved)
        continues = 0 < held < len(segments) and segments[held - 1] is self._saved[-1]
        full = not continues or segments[-1].end >= 2 * self._full_rounds[-1]
        new = segments if full else segments[held:]
        span = Span(new[0].start, new[-1].end)
        data = pack(new, **self._labels, after=None if full else self._saved[-1].digest)
        self.folder.write(span.name, data)
        self._saved, self.newest = segments, span
        if full:
            self._full_rounds = sorted({*self._full_rounds, span.end})
            self._prune()
        return len(data)

    def _prune(self) -> None:
        del self._full_rounds[: -self._keep]
        self.folder.sweep()
        oldest = self._full_rounds[0]
        for span in self._spans():
            if span.end < oldest or 0 < span.start < oldest:
                self.folder.delete(span.name)

    def _first_whole(self, candidates: Sequence[Span], before: Sequence[Segment]) -> list[Segment]:
        """Reads the first candidate that is undamaged and continues `before`."""
        expected = self._labels | {"after": before[-1].digest if before else None}
        for span in candidates:
            try:
                segments, labels = unpack(self.folder.read(span.name))
                if wrong := [key for key, value in expected.items() if labels.get(key) != value]:
                    raise ValueError(f"it has another {wrong[0]}")
            except ValueError as error:
                log.warning("Passing over the checkpoint %s: %s", span.name, error)
                self.damaged.append(span.name)
            else:
                return segments
        return []

    def _spans(self) -> list[Span]:
        matches = (re.fullmatch(r"round-(\d+)(?:-after-(\d+))?\.zip", name) for name in self.folder.names())
        return [Span(int(match[2] or 0), int(match[1])) for match in matches if match]


def reading() -> AbstractContextManager[None]:
    """Makes a lasting storage error fail the job."""
    return fails_job(Reason.CHECKPOINTS_UNREADABLE, "The checkpoints cannot be used")
