"""A model in the making, as a run of segments: the trees and metrics of some consecutive rounds.

Saving a whole model takes longer the larger it grows. Passing on only the new trees keeps the cost of all
checkpoints together linear in the rounds.
"""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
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

    @classmethod
    def of(cls, start: int, history: History, model: Iterable[bytes], ranks: int = 0) -> Self:
        """Makes a segment, given its model's JSON in blocks."""
        line = json.dumps({"start": start, "history": history, "ranks": ranks}).encode() + b"\n"
        return cls(start, history, ranks, Deflated.of(itertools.chain([line], model)))

    @classmethod
    def read(cls, content: Deflated) -> Self:
        line, _ = _first_line(content.blocks())
        return cls(**json.loads(line), content=content)

    @property
    def end(self) -> int:
        return self.start + len(self.history)

    @property
    def digest(self) -> str:
        return self.content.sha256

    def model(self) -> Iterator[bytes]:
        """Its model's JSON, in blocks."""
        return _first_line(self.content.blocks())[1]


def _first_line(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Reads up to the first line break. Returns that line, and the blocks that follow."""
    line = bytearray()
    for block in blocks:
        more, found, rest = block.partition(b"\n")
        line += more
        if found:
            return bytes(line), itertools.chain([rest], blocks)
    raise ValueError("a segment has no model")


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

    def add(self, segment: Segment) -> None:
        """Takes a segment that continues the journal, or that holds a whole, newer model."""
        last = self.segments[-1] if self.segments else None
        if segment.start == self.round:
            self.segments.append(segment)
        elif segment.start == 0 and segment.end > self.round:
            self.segments = [segment]
        elif (
            last and (last.start, last.end) == (segment.start, segment.end) and last.digest != segment.digest
        ):
            raise diverged(segment.end)
