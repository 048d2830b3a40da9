"""The files that `xgbjob submit` has sent, which a worker finds at the paths that they had on that machine.

An upload is the files' bytes end to end, cut into parts of one size, and an index that says where each is.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable

from xgbjob_api.base import Record
from xgbjob_worker.storage.disk import Disk
from xgbjob_worker.storage.files import File, Reader

INDEX = "index.json"
PART_BYTES = 4 << 20
RANGE_BYTES = 1 << 20
"""The most that is fetched at once, which bounds the tracker's memory for each reader."""

Fetch = Callable[[str, int, int], bytes]
"""Returns the bytes of a part, given its name, from one offset up to another."""


class Extent(Record):
    """Where a file's bytes are in the upload. Two paths to one file have the same extent."""

    offset: int
    size: int


class UploadIndex(Record):
    """What an upload holds. `spec.upload.sha256` is the digest of its JSON."""

    spec_sha256: str
    """Of the rest of the spec, so that only the same manifest can finish an upload."""
    files: dict[str, Extent]
    """By normalised path."""
    parts: dict[str, str]
    """The SHA-256 of each part, by name and in order."""


def part_name(number: int) -> str:
    return f"part-{number:05}"


class UploadedTree:
    """The files of an upload, and the folders that their paths imply."""

    def __init__(self, index: UploadIndex, fetch: Fetch) -> None:
        self.files = index.files
        self.fetch = fetch
        self.folders: dict[str, set[str]] = defaultdict(set)
        for path in index.files:
            folder, name = posixpath.split(path)
            while name not in ("", "..") and (folder or not name.startswith("~") or path in index.files):
                self.folders[folder or "."].add(name)
                folder, name = posixpath.split(path := folder)


mounted: list[UploadedTree] = []
"""The upload of this process's job, if it has one. It hides what the pod has at the same paths."""


def locate(location: str) -> "Uploaded | None":
    """The uploaded file or folder at a location, if there is one."""
    for tree in mounted:
        if (path := posixpath.normpath(location)) in tree.files or path in tree.folders:
            return Uploaded(location, tree)
    return None


class Uploaded(Disk):
    """One file or folder of an upload."""

    def __init__(self, location: str, tree: UploadedTree) -> None:
        super().__init__(location)
        self._tree = tree
        self._name = posixpath.normpath(location)

    def canonical(self) -> str:
        extent = self._tree.files.get(self._name)
        return f"upload:{extent.offset}" if extent and extent.size else f"upload:/{self._name}"

    def read(self) -> bytes:
        if (file := self.stat()) is None:
            raise IsADirectoryError(f"cannot read {self.location}: is a directory")
        return self.open(file).read()

    def stat(self) -> File | None:
        extent = self._tree.files.get(self._name)
        return File(location=self.location, size=extent.size, version="uploaded") if extent else None

    def children(self) -> tuple[dict[str, File], list[str]]:
        prefix = f"{self.location.rstrip('/')}/" if self.location else ""
        names = sorted(self._tree.folders.get(self._name, ()))
        found = {name: Uploaded(prefix + name, self._tree).stat() for name in names}
        return {name: file for name, file in found.items() if file}, [n for n in names if not found[n]]

    def open(self, file: File) -> Reader:
        return _UploadedReader(file, self._tree.files[self._name].offset, self._tree.fetch)


class _UploadedReader(Reader):
    """Reads a file by ranges of the upload's parts."""

    def __init__(self, file: File, offset: int, fetch: Fetch) -> None:
        super().__init__(file)
        self._offset, self._fetch_range = offset, fetch

    def _fetch(self, start: int, end: int) -> bytes:
        ranges = []
        while start < end:
            part, within = divmod(self._offset + start, PART_BYTES)
            size = min(end - start, PART_BYTES - within, RANGE_BYTES)
            ranges.append(self._fetch_range(part_name(part), within, within + size))
            start += size
        return b"".join(ranges)
