"""A model in the making, as a run of segments: the trees and metrics of some consecutive rounds.

Saving a whole model takes longer the larger it grows. Passing on only the new trees keeps the cost of all
checkpoints together linear in the rounds.
"""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from xgbjob_api.reasons import Reason
from xgbjob_worker.checkpoint.deflated import Deflated
from xgbjob_worker.errors import JobError

History = list[dict[str, float]]
"""Each round's metrics."""


@dataclass(frozen=True)
class Segment:
    """The trees and metrics of some consecutive rounds."""

    start: int
    history: History
    ranks: int
    """How many ranks grew them, which decides the bins that they split on. 0 if that has changed."""
    content: Deflated
    """A line of JSON with the fields above, and then XGBoost's JSON for a model of just these rounds."""
    skipped: int = 0
    """The rounds that it stands for without holding them, if it is a log of trials: see `trials.py`."""

    @classmethod
    def of(cls, start: int, history: History, model: Iterable[bytes], ranks: int = 0) -> Self:
        """Makes a segment, given its model's JSON in blocks."""
        line = json.dumps({"start": start, "history": history, "ranks": ranks}).encode() + b"\n"
        return cls(start, history, ranks, Deflated.of(itertools.chain([line], model)))

    @classmethod
    def in_place_of(cls, rounds: int, blocks: Iterable[bytes]) -> Self:
        """Makes a segment that replaces the journal's first rounds, and holds these blocks for a model."""
        line = json.dumps({"start": 0, "history": [], "ranks": 0, "skipped": rounds}).encode() + b"\n"
        return cls.read(Deflated.of(itertools.chain([line], blocks)))

    @classmethod
    def read(cls, content: Deflated) -> Self:
        line, _ = first_line(content.blocks())
        return cls(**json.loads(line), content=content)

    @property
    def end(self) -> int:
        return self.start + self.skipped + len(self.history)

    def moved(self, rounds: int) -> Self:
        """The same, so many rounds on. Its content counts from the start of its own fit."""
        return replace(self, start=self.start + rounds)

    @property
    def digest(self) -> str:
        return self.content.sha256

    def model(self) -> Iterator[bytes]:
        """Its model's JSON, in blocks."""
        return first_line(self.content.blocks())[1]


def first_line(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Reads up to the first line break. Returns that line, and the blocks that follow."""
    line = bytearray()
    for block in blocks:
        more, found, rest = block.partition(b"\n")
        line += more
        if found:
            return bytes(line), itertools.chain([rest], blocks)
    raise ValueError("a segment has no model")


def rounds_of_fit(journal: Sequence[Segment], start: int) -> list[Segment]:
    """The segments of the fit that starts at this round, counted from there, if the journal is at it."""
    if Journal(journal).fit_start != start:
        return []
    return [segment.moved(-start) for segment in journal if not segment.skipped]


def diverged(round_: int) -> JobError:
    """The error for ranks whose models differ."""
    return JobError(
        Reason.DIVERGED,
        f"The ranks hold different models after round {round_}, so none was saved. "
        "Check that all workers run the same image on the same kind of device.",
    )


class Journal:
    """The finished rounds that the tracker knows of."""

    def __init__(self, segments: Sequence[Segment] = ()) -> None:
        self.segments = list(segments)

    @property
    def round(self) -> int:
        return self.segments[-1].end if self.segments else 0

    @property
    def fit_start(self) -> int:
        """The round at which its model starts. That is 0, unless trials came before."""
        return self.segments[0].skipped if self.segments else 0

    def add(self, segment: Segment) -> None:
        """Takes a segment that continues the journal, or that holds a whole, newer model or log of trials."""
        last = self.segments[-1] if self.round > self.fit_start else None
        if segment.start == self.round:
            self.segments.append(segment)
        elif segment.start in (0, self.fit_start) and segment.end > self.round:
            self.segments = [*(self.segments[:1] if segment.start else ()), segment]
        elif (
            last and (last.start, last.end) == (segment.start, segment.end) and last.digest != segment.digest
        ):
            raise diverged(segment.end)
