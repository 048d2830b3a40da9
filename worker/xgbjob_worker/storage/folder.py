"""A folder of results or checkpoints."""

import hashlib
import io
from collections.abc import Iterable
from dataclasses import dataclass
from posixpath import basename, dirname, join
from typing import TYPE_CHECKING, Any

from xgbjob_api.locations import is_remote
from xgbjob_worker.storage import uploaded
from xgbjob_worker.storage.disk import UNFINISHED, Disk, unfinished_name
from xgbjob_worker.storage.files import File

if TYPE_CHECKING:
    from xgbjob_worker.storage.bucket import Bucket

_BLOCK_BYTES = 8 << 20


def locate(location: str) -> "Disk | Bucket":
    """Returns the backend for a location. Only a URL makes it import obstore."""
    if not is_remote(location):
        return uploaded.locate(location) or Disk(location)
    from xgbjob_worker.storage.bucket import Bucket

    return Bucket(location)


def canonical(location: str) -> str:
    """Returns one spelling for all locations that name the same file or folder."""
    if is_remote(location):
        return location.rstrip("/")
    return (uploaded.locate(location) or Disk(location)).canonical()


def store_of(location: str) -> list[str]:
    """The scheme and the bucket, or nothing for a disk."""
    return location.split("/")[:3] if is_remote(location) else []


def sha256(file: File) -> str:
    """The digest of a file, which is read block by block."""
    with io.BufferedReader(locate(file.location).open(file), _BLOCK_BYTES) as reader:
        return hashlib.file_digest(reader, "sha256").hexdigest()


@dataclass(frozen=True)
class Folder:
    """A folder on a disk or in a bucket, which need not exist until written to. Names may hold `/`."""

    uri: str

    def __truediv__(self, name: str) -> "Folder":
        path, mark, query = self.uri.partition("?") if self.uri.startswith("http") else (self.uri, "", "")
        return Folder(f"{path.rstrip('/')}/{name}{mark}{query}")

    @property
    def name(self) -> str:
        return basename(self.uri.rstrip("/"))

    def write(self, name: str, data: bytes) -> None:
        """Writes a file durably, and all or nothing."""
        locate((self / name).uri).write(data)

    def create(self, name: str, data: bytes) -> bool:
        """Writes a file unless there is one. Of several who try at once, one is told that it did."""
        return locate((self / name).uri).create(data)

    def move(self, name: str, target: str) -> None:
        """Renames a file, and replaces whatever file is at `target`."""
        destination: Any = locate((self / target).uri)
        locate((self / name).uri).move(destination)

    def probe(self, inner: Iterable[str] = ()) -> None:
        """Raises unless files can be written and deleted here, and in the `inner` folders."""
        self.write(name := unfinished_name(), b"")
        self.delete(name)
        for each in () if is_remote(self.uri) else inner:
            Disk((self / each).uri).require_writable()

    def read(self, name: str) -> bytes:
        return locate((self / name).uri).read()

    def names(self) -> list[str]:
        """The files directly in this folder, sorted."""
        return sorted(locate(self.uri).children()[0])

    def find(self, names: Iterable[str]) -> dict[str, File]:
        """Those of the files that exist, by name."""
        wanted = set(names)
        found: dict[str, File] = {}
        for inner in sorted({dirname(name) for name in wanted}):
            files = locate((self / inner).uri).children()[0]
            found |= {join(inner, name): file for name, file in files.items() if join(inner, name) in wanted}
        return found

    def walk(self) -> list[str]:
        """All files in and under this folder, but none in a hidden folder."""
        files, folders = locate(self.uri).children()
        inner = (name for name in sorted(folders) if not name.startswith("."))
        return [*sorted(files), *(f"{name}/{file}" for name in inner for file in (self / name).walk())]

    def sweep(self) -> None:
        """Removes what a writer that was killed left half-written."""
        for name in self.names():
            if UNFINISHED.fullmatch(name):
                self.delete(name)

    def delete(self, name: str) -> None:
        locate((self / name).uri).delete()

    def remove(self) -> None:
        """Removes this folder and all that it holds."""
        files, folders = locate(self.uri).children()
        for name in files:
            self.delete(name)
        for name in folders:
            (self / name).remove()
        self.prune()

    def prune(self) -> None:
        """Removes this folder if it is empty."""
        locate(self.uri).prune()
