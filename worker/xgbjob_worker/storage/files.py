"""A file as it was when the job started, and a reader that notices if it has changed since."""

import io
import re
from abc import abstractmethod

from pydantic import Field

from xgbjob_api.base import Record


class File(Record):
    """A file's location, and the size and version that it had when it was listed."""

    location: str
    """Without credentials."""
    size: int
    version: str
    """An object's ETag, or the time of the last change."""
    modified: float = Field(0, exclude=True)
    """That time in seconds, for putting a listing in order."""


class FileChangedError(OSError):
    """A file is no longer what it was when the job started."""

    def __init__(self, file: File) -> None:
        super().__init__(f"{file.location} was changed or removed after the job started")


def public(location: str) -> str:
    """The location without the password and the signature that a web address may carry."""
    if not location.startswith(("http://", "https://")):
        return location
    return re.sub(r"(?<=://)[^/]*@", "", location.partition("?")[0], count=1)


class Reader(io.RawIOBase):
    """A seekable file that fetches exactly the bytes asked for."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._position = 0

    @abstractmethod
    def _fetch(self, start: int, end: int) -> bytes: ...

    def between(self, start: int, end: int) -> bytes:
        """Reads the bytes from `start` up to `end`, and leaves the position as it is."""
        end = min(end, self.file.size)
        return self._fetch(start, end) if start < end else b""

    def read(self, size: int = -1) -> bytes:
        data = self.between(self._position, self.file.size if size < 0 else self._position + size)
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self.file.size)[whence] + offset)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def view(self) -> "Reader":
        """The same file with a position of its own, for another thread. Closing it closes nothing else."""
        return _View(self)


class _View(Reader):
    """Reads through another reader, with a position of its own."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader.file)
        self._reader = reader

    def _fetch(self, start: int, end: int) -> bytes:
        return self._reader.between(start, end)
