"""A pickle on its way between a client and a rank: inline when it is small, else through storage.

Its digest always travels in the job itself, so that write access to the storage is no way to run code.
"""

import base64
import hashlib
import sys
from dataclasses import dataclass
from typing import Self

from xgbjob_api.spec.function import INLINE_BYTES
from xgbjob_worker.storage import Folder

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
"""Pickled code holds bytecode, which only the same minor version can run."""


class TooLargeError(Exception):
    """A pickle is too large to travel inline, and the call has no storage location."""

    def __init__(self, size: int) -> None:
        super().__init__(
            f"{size:,} bytes when pickled, and at most {INLINE_BYTES // 1024} KiB can travel without a "
            'storage location: pass one, such as storage="s3://bucket/calls"'
        )


@dataclass(frozen=True)
class Payload:
    """The part of a sent pickle that travels in the job or in its report."""

    sha256: str
    payload: str | None
    """In base64. None if it is in storage."""

    @classmethod
    def send(cls, content: bytes, storage: str | None) -> Self:
        """Wraps a pickle, and writes it to `storage` if it is large. Raises TooLargeError or OSError."""
        if len(content) > INLINE_BYTES and storage is None:
            raise TooLargeError(len(content))
        digest = hashlib.sha256(content).hexdigest()
        if len(content) <= INLINE_BYTES or storage is None:
            return cls(digest, base64.b64encode(content).decode())
        Folder(storage).write(f"{digest}.pkl", content)
        return cls(digest, None)

    def receive(self, storage: str | None) -> bytes:
        """Returns the pickle. Raises ValueError if it is not what was sent, and OSError."""
        if self.payload is None and storage is not None:
            content = Folder(storage).read(f"{self.sha256}.pkl")
        else:
            content = base64.b64decode(self.payload or "")
        if (digest := hashlib.sha256(content).hexdigest()) != self.sha256:
            raise ValueError(f"its SHA-256 is {digest}, but the job pins {self.sha256}")
        return content
