"""Keeps parsed rows on scratch disk, so that text is parsed once and memory holds one batch at a time."""

import errno
import pickle
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from xgbjob_api.reasons import Reason
from xgbjob_worker.errors import JobError

ADVICE = "raise resources.scratch or the number of workers"


class Spool:
    """A folder of pickled objects, with a limit on its size.

    Only the process that wrote a file reads it, and the folder is its own.
    """

    def __init__(self, scratch: Path, limit: int | None = None) -> None:
        self._scratch = scratch
        self._limit = limit
        self._sizes: dict[Path, int] = {}
        self._used = 0
        self._numbers = count()
        self._lock = threading.Lock()
        with self._named_when_full():
            scratch.mkdir(parents=True, exist_ok=True)
            self._folder = Path(tempfile.mkdtemp(prefix="rows-", dir=scratch))

    def put(self, rows: Any) -> Path:
        """Writes an object, and gives the path by which to get it."""
        path = self._folder / str(next(self._numbers))
        with self._named_when_full(), path.open("wb") as file:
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
        with self._lock:
            self._used -= self._sizes.pop(path)
        return rows

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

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
