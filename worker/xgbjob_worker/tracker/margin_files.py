"""The two places where a tracker keeps margins: its scratch disk, and the checkpoints' folder."""

import shutil
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from xgbjob_api.locations import is_remote
from xgbjob_worker.checkpoint.margins import FORMAT_VERSION, MarginIndex, seal, unseal
from xgbjob_worker.storage import Folder
from xgbjob_worker.storage.disk import Disk

MARGINS = "margins"
"""The folder among the checkpoints. So whatever counts or prunes those does the same to the margins."""
_INDEX = ".index"
_DELETING_THREADS = 8


class ScratchMargins:
    """A folder for each set, on a disk that goes with the tracker. Nothing is synced."""

    def __init__(self, folder: Path, limit: int | None) -> None:
        """`limit` is how much the tracker may write before it is evicted."""
        self._folder, self._limit = folder, limit

    def room(self, held: int) -> int:
        """How much margins may take in all. The node's other pods and the tracker's logs need the rest."""
        share = (shutil.disk_usage(self._folder).free + held) // 4
        return min(share, self._limit * 3 // 4) if self._limit else share

    def create(self, name: str) -> None:
        (self._folder / name).mkdir(exist_ok=True)

    def write(self, name: str, part: str, data: bytes) -> None:
        """Raises FileNotFoundError once the set is removed."""
        (self._folder / name / part).write_bytes(data)

    def read(self, name: str, part: str) -> bytes:
        return (self._folder / name / part).read_bytes()

    def remove(self, name: str) -> None:
        shutil.rmtree(self._folder / name, ignore_errors=True)


class DurableMargins:
    """`NAME.00000` and so on for a set's parts, and `NAME.index`, which is written last."""

    def __init__(self, checkpoints: Folder, fingerprint: str) -> None:
        self.folder, self.fingerprint = checkpoints / MARGINS, fingerprint
        self._volume = None if is_remote(checkpoints.uri) else Disk(checkpoints.uri).path

    def load(self, upto: int) -> MarginIndex | None:
        """The newest whole set of this job's rows, after at most so many rounds."""
        names = set(self.folder.names())
        for file in sorted((name for name in names if name.endswith(_INDEX)), reverse=True):
            with suppress(ValueError):
                index = MarginIndex.model_validate_json(bytes(unseal(self.folder.read(file))))
                ours = (index.format_version, index.fingerprint) == (FORMAT_VERSION, self.fingerprint)
                parts = {_part(index.name, position) for position in range(len(index.parts))}
                if ours and index.round <= upto and parts <= names:
                    return index
        return None

    def fits(self, size: int, held: int, *, replacing: bool = False) -> bool:
        """Whether margins would take at most half of what checkpoints and results have left of a volume."""
        if self._volume is None:
            return True
        return size + (0 if replacing else held) <= (shutil.disk_usage(self._volume).free + held) // 2

    def write(self, name: str, position: int, data: bytes) -> None:
        self.folder.write(_part(name, position), data)

    def commit(self, index: MarginIndex) -> None:
        self.folder.write(index.name + _INDEX, seal(index.encode()))

    def read(self, name: str, position: int) -> bytes:
        return self.folder.read(_part(name, position))

    def keep_only(self, names: Collection[str]) -> None:
        """Deletes all files but those of these sets."""
        others = [file for file in self.folder.names() if file.partition(".")[0] not in names]
        with ThreadPoolExecutor(_DELETING_THREADS) as pool:
            list(pool.map(self.folder.delete, others))
        self.folder.prune()


def _part(name: str, position: int) -> str:
    return f"{name}.{position:05d}"
