"""Keeps parsed rows on scratch disk, so that text is parsed once and memory holds one batch at a time."""

import errno
import pickle
import shutil
import tempfile
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from xgbjob_api.reasons import Reason
from xgbjob_worker.data.threads import ordered_map
from xgbjob_worker.errors import JobError

ADVICE = "raise resources.scratch or the number of workers"
CHECKED_BYTES = 1 << 20


class Spool:
    """A folder of pickled objects, with a limit on its size.

    No other user can enter the folder. Only the process that wrote a file reads it, or one that has
    verified it in `take_over`.
    """

    def __init__(self, scratch: Path, limit: int | None = None) -> None:
        self._scratch = scratch
        self._limit = limit
        self._sizes: dict[Path, int] = {}
        self.checksums: dict[str, int] = {}
        """The CRC-32 of each file that is to last, by name."""
        self._used = 0
        self._numbers = count()
        self._lock = threading.Lock()
        with self._named_when_full():
            scratch.mkdir(parents=True, exist_ok=True)
            self.folder = Path(tempfile.mkdtemp(prefix="rows-", dir=scratch))

    def put(self, rows: Any, *, lasting: bool = False) -> Path:
        """Writes an object, and gives the path by which to get it. A `lasting` one gets a checksum."""
        path = self.folder / str(next(self._numbers))
        with self._named_when_full(), path.open("wb") as file:
            if lasting:
                pickle.dump(rows, summing := _SummingWriter(file), protocol=5)
                self.checksums[path.name] = summing.checksum
            else:
                pickle.dump(rows, file, protocol=5)
            self._sizes[path] = file.tell()
        with self._lock:
            self._used += self._sizes[path]
        if self._limit is not None and self._used > self._limit:
            raise JobError(
                Reason.SCRATCH_FULL, f"the parsed rows outgrew {self._limit:,} bytes of scratch: {ADVICE}"
            )
        return path

    def get(self, path: Path) -> Any:
        with path.open("rb") as file:
            return pickle.load(file)

    def pop(self, path: Path) -> Any:
        """Reads an object, and deletes its file."""
        rows = self.get(path)
        path.unlink()
        self.checksums.pop(path.name, None)
        with self._lock:
            self._used -= self._sizes.pop(path)
        return rows

    def write(self, name: str, content: bytes) -> None:
        """Adds a small file that is not pickled."""
        with self._named_when_full():
            (self.folder / name).write_bytes(content)

    def take_over(self, folder: Path, checksums: Mapping[str, int], threads: int) -> None:
        """Makes another spool's files this empty one's. Raises ValueError or OSError if one has changed."""
        paths = [folder / name for name in checksums]
        if list(ordered_map(_checksum, paths, threads)) != list(checksums.values()):
            raise ValueError("a batch is damaged")
        self._sizes = {self.folder / path.name: path.stat().st_size for path in paths}
        self._used, self.checksums = sum(self._sizes.values()), dict(checksums)
        self._numbers = count(max(map(int, checksums), default=0) + 1)
        folder.replace(self.folder)

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _named_when_full(self) -> Iterator[None]:
        """Turns a full disk into an error that says what to raise."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            message = (
                f"the scratch disk at {self._scratch} is full after {self._used:,} bytes of rows: {ADVICE}"
            )
            raise JobError(Reason.SCRATCH_FULL, message) from None


class _SummingWriter:
    """Writes to a file, and keeps the CRC-32 of all that it has written."""

    def __init__(self, file: BinaryIO) -> None:
        self.checksum = 0
        self._file = file

    def write(self, data: Any) -> int:
        content = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        self.checksum = zlib.crc32(content, self.checksum)
        return self._file.write(content)


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(CHECKED_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum
