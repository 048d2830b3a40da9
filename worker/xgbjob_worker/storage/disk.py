"""Plain paths and `pvc://` locations. obstore's local store does not sync what it writes."""

import errno
import os
import re
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Self

from xgbjob_api.locations import CLAIM_MOUNTS, split_claim
from xgbjob_worker.storage.files import File, FileChangedError, Reader

UNFINISHED = re.compile(r"\.[0-9a-f]{16}\.tmp")
"""The name of a file while it is being written."""
_WORKING_FOLDER: ContextVar[str] = ContextVar("working_folder", default="")


@contextmanager
def relative_to(folder: Path) -> Iterator[None]:
    """Starts relative paths in `folder`, for this thread alone."""
    token = _WORKING_FOLDER.set(str(folder))
    try:
        yield
    finally:
        _WORKING_FOLDER.reset(token)


class Disk:
    """One file or folder on a mounted file system."""

    def __init__(self, location: str) -> None:
        self.location = location
        claim = split_claim(location)
        mounts = os.environ.get("XGBJOB_CLAIM_MOUNTS", CLAIM_MOUNTS)
        if claim:
            self.path = Path(mounts, claim[0], claim[1].lstrip("/"))
        else:  # `Path.expanduser` would raise on a name such as `~$book.xlsx`.
            self.path = Path(_WORKING_FOLDER.get(), os.path.expanduser(location))  # noqa: PTH111

    def canonical(self) -> str:
        """One spelling for all paths that lead here."""
        return os.path.realpath(self.path)

    def write(self, data: bytes) -> None:
        """Writes the file durably, and all or nothing."""
        with _explained("write", self.location):
            if data:
                with self._beside(data) as temporary:
                    temporary.replace(self.path)
            else:  # An empty file is whole at once.
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.write_bytes(data)
                _sync_folder(self.path.parent)

    def files(self) -> Iterator[tuple[str, os.stat_result]]:
        """Everything under this folder that is no folder, hidden or not. It follows no link."""
        waiting = [self.path]
        while waiting:
            for path in waiting.pop().iterdir():
                if not stat.S_ISDIR((status := path.lstat()).st_mode):
                    yield str(path.relative_to(self.path)), status
                elif path != self.path / "lost+found":  # Only root may read it.
                    waiting.append(path)

    def create(self, data: bytes) -> bool:
        """Writes the file unless there is one, and says whether it did."""
        with _explained("write", self.location):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                if not self._link(data):
                    _write_new(self.path, data)
                    _sync_folder(self.path.parent)
                return True
        return False

    def move(self, target: Self) -> None:
        """Renames the file, or copies it if `target` is on another volume."""
        with _explained("write", target.location):
            target.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                self.path.replace(target.path)
            except OSError as error:
                if error.errno != errno.EXDEV:  # A folder on the way is another volume.
                    raise
                target.write(self.read())
                self.delete()
            _sync_folder(target.path.parent)

    def require_writable(self) -> None:
        """Raises if this is a folder whose files cannot be replaced. It writes nothing."""
        if self.path.is_dir() and not os.access(self.path, os.W_OK | os.X_OK):
            raise PermissionError(f"cannot write {self.location}: permission denied")

    def prune(self) -> None:
        """Removes the folder if it is empty."""
        with suppress(OSError):
            self.path.rmdir()

    def _link(self, data: bytes) -> bool:
        """Makes the file appear whole. False on a file system that has no hard links, such as SMB."""
        with self._beside(data) as temporary:
            try:
                os.link(temporary, self.path)
            except OSError:
                return False
        return True

    @contextmanager
    def _beside(self, data: bytes) -> Iterator[Path]:
        """A temporary file that holds `data`, in the same folder."""
        temporary = self.path.with_name(unfinished_name())
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            _write_new(temporary, data)
            yield temporary
        finally:
            temporary.unlink(missing_ok=True)
        _sync_folder(self.path.parent)

    def read(self) -> bytes:
        with _explained("read", self.location):
            return self.path.read_bytes()

    def delete(self) -> None:
        with _explained("delete", self.location), suppress(NotADirectoryError):
            self.path.unlink(missing_ok=True)

    def stat(self) -> File | None:
        """The file here, or None for a folder or nothing."""
        with _explained("read", self.location), suppress(FileNotFoundError, NotADirectoryError):
            status = self.path.stat()
            if stat.S_ISREG(status.st_mode):
                return _describe(self.location, status)
        return None

    def children(self) -> tuple[dict[str, File], list[str]]:
        """The files by name, and the names of the folders. Both are empty if there is no folder here."""
        files, folders = {}, []
        with _explained("list", self.location), suppress(FileNotFoundError, NotADirectoryError):
            for name in [path.name for path in self.path.iterdir()]:
                child = Disk(f"{self.location.rstrip('/')}/{name}" if self.location else name)
                if file := child.stat():
                    files[name] = file
                elif child.path.is_dir():
                    folders.append(name)
        return files, folders

    def open(self, file: File) -> Reader:
        return _DiskReader(file, self.path)


class _DiskReader(Reader):
    """Opens the file anew for every read, and checks that it has not changed."""

    def __init__(self, file: File, path: Path) -> None:
        super().__init__(file)
        self._path = path

    def _fetch(self, start: int, end: int) -> bytes:
        with (
            suppress(FileNotFoundError),
            _explained("read", self.file.location),
            self._path.open("rb") as opened,
        ):
            opened.seek(start)
            data = opened.read(end - start)
            status = os.fstat(opened.fileno())
            if (status.st_size, str(status.st_mtime_ns)) == (self.file.size, self.file.version):
                return data
        raise FileChangedError(self.file)


def unfinished_name() -> str:
    """A new name for a file that is being written."""
    return f".{secrets.token_hex(8)}.tmp"


def _write_new(path: Path, data: bytes) -> None:
    with path.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _describe(location: str, status: os.stat_result) -> File:
    return File(
        location=location, size=status.st_size, version=str(status.st_mtime_ns), modified=status.st_mtime
    )


def _sync_folder(path: Path) -> None:
    """Makes a rename durable, where the file system can."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _explained(verb: str, location: str) -> Iterator[None]:
    """Rewrites an OSError as one sentence that names the location. Its type and errno stay."""
    try:
        yield
    except OSError as error:
        if error.strerror is None:
            raise
        explained = type(error)(f"cannot {verb} {location}: {error.strerror.lower()}")
        explained.errno = error.errno
        raise explained from None
