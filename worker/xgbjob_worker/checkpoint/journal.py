"""A model in the making, as a run of segments: the trees and metrics of some consecutive rounds.

Saving a whole model takes longer the larger it grows. Passing on only the new trees keeps the cost of all
checkpoints together linear in the rounds.
"""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from xgbjob_api.reasons import Reason
from xgbjob_worker.errors import JobError

History = list[dict[str, float]]
"""Each round's metrics."""


@dataclass(frozen=True)
class Segment:
    """The trees and metrics of some consecutive rounds."""

    start: int
    history: History
    model: bytes
    """XGBoost's JSON for a model of just these rounds."""
    ranks: int = 0
    """How many ranks grew them, which decides the bins that they split on. 0 if that has changed."""

    @property
    def end(self) -> int:
        return self.start + len(self.history)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.encode()).hexdigest()

    def encode(self) -> bytes:
        head = {"start": self.start, "history": self.history, "ranks": self.ranks}
        return json.dumps(head).encode() + b"\n" + self.model

    @classmethod
    def decode(cls, data: bytes) -> Self:
        head, _, model = data.partition(b"\n")
        return cls(**json.loads(head), model=model)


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


def pack(segments: Sequence[Segment], **labels: Any) -> bytes:
    """A zip archive of the segments, and of an index that holds `labels` and each segment's SHA-256."""
    members = {f"rounds-{segment.start}-{segment.end}": segment for segment in segments}
    index = labels | {"segments": {name: segment.digest for name, segment in members.items()}}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("index.json", json.dumps(index))
        for name, segment in members.items():
            archive.writestr(name, segment.encode())
    return buffer.getvalue()


def unpack(data: bytes) -> tuple[list[Segment], Mapping[str, Any]]:
    """The segments and labels of an archive. Raises ValueError for one that is damaged."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            index = json.loads(archive.read("index.json"))
            segments = [Segment.decode(archive.read(name)) for name in index["segments"]]
    except Exception as error:  # Damage surfaces as any of zipfile's, zlib's, struct's or json's errors.
        raise ValueError(f"it is not a whole archive ({error})") from error
    if [segment.digest for segment in segments] != list(index["segments"].values()):
        raise ValueError("its content does not match its digests")
    return segments, index
