"""A script's checkpoint folder, into which all workers write."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from xgbjob_worker.storage import Folder
from xgbjob_worker.storage.folder import locate

_INTERNAL = ".xgbjob/"
_COPIED = f"{_INTERNAL}copied"
"""Says that the checkpoints of release 0.1.0 have been copied here, all of them."""
_DIFFERING = f"{_INTERNAL}differing/"
"""Holds a worker's file that differs from another worker's of that name. No start finds it."""


@dataclass
class _Writers:
    """The workers that have written one name in one generation."""

    latest: dict[int, bytes] = field(default_factory=dict)
    """The digest of what each worker last wrote."""
    stored: list[int] = field(default_factory=list)
    """The workers that wrote what is stored under the name."""
    apart: set[int] = field(default_factory=set)
    """The workers that have a file under `_DIFFERING`."""


class ScriptCheckpoints:
    """Stores the checkpoint files of all workers in one folder. It is not safe for several threads.

    Workers' files of one name may be each one's own state, or one state at different rounds. Neither may go
    to another worker unless it is the same, so the name holds only a version that all its writers wrote.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.disputed: str | None = None
        """The first name under which workers wrote files that had nothing in common."""
        self._generation = 0
        self._writers: dict[str, _Writers] = defaultdict(_Writers)

    def names(self) -> list[str]:
        return _oldest_first(self.folder)

    def write(self, name: str, content: bytes, worker: int, generation: int) -> None:
        """Stores a worker's file: under its name if all its writers agree, and otherwise apart."""
        writers = self._writers_of(name, generation)
        if not content and writers.latest.keys() - {worker}:
            return  # Workers often open a file that only one of them fills.
        if content:
            writers.latest[worker] = hashlib.sha256(content).digest()
        if len(set(writers.latest.values())) <= 1:
            self.folder.write(name, content)
            writers.stored = list(writers.latest)
            self._delete_apart(name, writers)
            return
        self.folder.write(_apart(name, worker), content)
        writers.apart.add(worker)
        if writers.stored and worker not in writers.stored:
            if (first := writers.stored[0]) in writers.apart:
                self.folder.delete(name)
            else:
                self.folder.move(name, _apart(name, first))
            writers.apart.add(first)
            writers.stored, self.disputed = [], self.disputed or name

    def delete(self, name: str, worker: int, generation: int) -> None:
        """Deletes a file, once no other worker that has written it still has it."""
        writers = self._writers_of(name, generation)
        writers.latest.pop(worker, None)
        if not writers.latest:
            self.folder.delete(name)
            self._delete_apart(name, self._writers.pop(name))

    def copy(self, former: Folder) -> None:
        """Fills the folder from that of release 0.1.0, once. A later tracker may have to finish it."""
        if not self.folder.find([_COPIED]):
            for name in _oldest_first(former):
                self.folder.write(name, former.read(name))
            self.folder.write(_COPIED, b"")

    def _writers_of(self, name: str, generation: int) -> _Writers:
        if generation > self._generation:
            self._generation = generation
            self._writers.clear()
        return self._writers[name]

    def _delete_apart(self, name: str, writers: _Writers) -> None:
        while writers.apart:
            self.folder.delete(_apart(name, writers.apart.pop()))


def _apart(name: str, worker: int) -> str:
    return f"{_DIFFERING}worker-{worker}/{name}"


def _oldest_first(folder: Folder) -> list[str]:
    """Lists the files by time. A bucket's times are whole seconds, within which `9` comes before `10`."""
    times = {name: time for name, time in _times(folder) if not name.startswith(_INTERNAL)}
    return sorted(times, key=lambda name: (times[name], len(name), name))


def _times(folder: Folder) -> Iterator[tuple[str, float]]:
    files, folders = locate(folder.uri).children()
    yield from ((name, file.modified) for name, file in files.items() if not name.endswith(".tmp"))
    for inner in folders:
        yield from ((f"{inner}/{name}", modified) for name, modified in _times(folder / inner))
