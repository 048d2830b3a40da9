"""Cuts the selected files into the parts of an upload. It holds one part in memory at a time."""

import hashlib
import math
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate

from xgbjob.errors import XgbjobError
from xgbjob.uploads.selection import Selection
from xgbjob_api.spec import Upload
from xgbjob_worker.fingerprint import digest_of
from xgbjob_worker.storage import File, FileChangedError
from xgbjob_worker.storage.disk import Disk
from xgbjob_worker.storage.uploaded import PART_BYTES, Extent, UploadIndex, part_name


class FileChanged(XgbjobError):
    """A file is no longer what the job was made for."""

    def __init__(self, files: list[File]) -> None:
        names = " or ".join(file.location for file in files[:3])
        super().__init__(f"{names} changed during the upload: submit again once the files are at rest")


class Bundle:
    """The upload of a selection. Making it reads every file once, for the digests."""

    def __init__(self, selection: Selection, on_read: Callable[[int], object] = lambda _: None) -> None:
        """`on_read` is told the size of each part that has been digested."""
        self._files = selection.distinct
        *self._offsets, self.size = accumulate((file.size for file in self._files), initial=0)
        self._numbers = {part_name(number): number for number in range(math.ceil(self.size / PART_BYTES))}
        self._digests = {}
        for name in self._numbers:
            self._digests[name] = hashlib.sha256(content := self._read(name)).hexdigest()
            on_read(len(content))
        offsets = {file.location: offset for file, offset in zip(self._files, self._offsets, strict=True)}
        files = {
            path: Extent(offset=offsets[file.location], size=file.size)
            for path, file in sorted(selection.files.items())
        }
        spec_sha256 = digest_of(selection.spec.replace(upload=None).document())
        self.index = (
            UploadIndex(spec_sha256=spec_sha256, files=files, parts=self._digests).model_dump_json().encode()
        )
        self.upload = Upload(
            sha256=hashlib.sha256(self.index).hexdigest(),
            files=len(files),
            size_mebibytes=math.ceil(self.size / (1 << 20)),
        )

    def size_of(self, name: str) -> int:
        return min(PART_BYTES, self.size - self._numbers[name] * PART_BYTES)

    def part(self, name: str) -> bytes:
        """Reads a part again. Raises FileChanged unless it is what it was."""
        content = self._read(name)
        if hashlib.sha256(content).hexdigest() != self._digests[name]:
            raise FileChanged([file for file, _, _ in self._spans(name)])
        return content

    def require_unchanged(self) -> None:
        """Raises FileChanged if any file has another size or time than when it was listed."""
        if changed := [file for file in self._files if Disk(file.location).stat() != file]:
            raise FileChanged(changed)

    def _read(self, name: str) -> bytes:
        pieces = []
        for file, start, end in self._spans(name):
            try:
                pieces.append(Disk(file.location).open(file).between(start, end))
            except FileChangedError:
                raise FileChanged([file]) from None
            except OSError as error:
                raise XgbjobError(str(error)) from None
        return b"".join(pieces)

    def _spans(self, name: str) -> list[tuple[File, int, int]]:
        """The files that have bytes in a part, each with the range of those bytes."""
        start = self._numbers[name] * PART_BYTES
        end = start + PART_BYTES
        within = slice(bisect_right(self._offsets, start) - 1, bisect_right(self._offsets, end - 1))
        placed = zip(self._files[within], self._offsets[within], strict=True)
        return [(file, max(0, start - offset), end - offset) for file, offset in placed]
