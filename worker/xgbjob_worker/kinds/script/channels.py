"""Copies each channel's files to a worker's disk."""

import errno
import hashlib
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePosixPath

from pydantic import TypeAdapter

from xgbjob_api.reasons import Reason
from xgbjob_api.spec.script import Channel
from xgbjob_worker.errors import JobError
from xgbjob_worker.kinds.script.folders import empty
from xgbjob_worker.output.published import own_files
from xgbjob_worker.peers import Peers
from xgbjob_worker.storage import File, Folder, Input, public
from xgbjob_worker.storage.errors import fetching
from xgbjob_worker.storage.folder import canonical

CHUNK_BYTES = 8 << 20
PARALLEL_COPIES = 4
_FILES = TypeAdapter(list[File])


class LocalChannel:
    """This worker's copy of a channel, made when it is constructed. `files` are those of all workers."""

    def __init__(
        self, name: str, channel: Channel, peers: Peers, folder: Path, processes: int, output: str | None
    ) -> None:
        self._field, self._source, self._folder = f"script.channels.{name}", Input(channel.uri), folder
        with fetching(self._field):
            listing = peers.once(
                f"channel/{name}", lambda: _FILES.dump_json(channel_files(channel.uri, output))
            )
        self.files = _FILES.validate_json(listing)
        named = list(zip(relative_names(channel.uri, self.files), self.files, strict=True))
        self._own = [folder_of(channel, folder, process, processes) for process in range(processes)]
        self._copies: dict[Path, File] = {}
        for process, own in enumerate(self._own):
            shard = named[peers.rank * processes + process :: peers.world * processes]
            self._copies |= {
                own / path: file for path, file in (shard if channel.distribution == "Sharded" else named)
            }
        self._digests = self._fill()
        digests = dict(self._digests)
        if channel.distribution == "Sharded":
            for theirs in peers.gather(f"channel/{name}", json.dumps(digests).encode()):
                digests = json.loads(theirs) | digests
        self.identity = [
            channel.distribution,
            channel.content_type,
            [(path, digests[file.location]) for path, file in named],
        ]
        """All that the script can see of the channel. It is the same for any number of workers."""

    def refresh(self) -> None:
        """Copies the channel again if a script has changed it, as by unpacking a file in place."""
        if self._stat_files() != self._filled and self._fill() != self._digests:
            raise JobError(Reason.INPUT_CHANGED, f"{self._field}: a file was changed after the job started")

    def _fill(self) -> dict[str, str]:
        """Copies the files afresh, and returns each one's SHA-256 by its location."""
        files = self._copies.values()
        with fetching(self._field):
            empty(self._folder)
            for own in self._own:
                own.mkdir(exist_ok=True)
            with ThreadPoolExecutor(PARALLEL_COPIES) as pool:
                digests = list(pool.map(partial(_copy, self._source), files, self._copies))
        self._filled = self._stat_files()
        return {file.location: digest for file, digest in zip(files, digests, strict=True)}

    def _stat_files(self) -> dict[Path, tuple[int, int]]:
        found = {path: path.lstat() for path in self._folder.rglob("*")}
        return {path: (status.st_size, status.st_mtime_ns) for path, status in found.items()}


def channel_files(uri: str, output: str | None) -> list[File]:
    """Lists a channel's files.

    Earlier results in the job's own output are left out, unless the channel can only mean them.
    """
    files = Input(uri).files()
    if output is None:
        return files
    root = f"{canonical(output)}/"
    paths = [canonical(file.location) for file in files]
    if f"{canonical(uri)}/".startswith(root) or not any(path.startswith(root) for path in paths):
        return files
    results = {root + name for name in own_files(Folder(output))}
    return [file for file, path in zip(files, paths, strict=True) if path not in results] or files


def folder_of(channel: Channel, folder: Path, process: int, processes: int) -> Path:
    """Where one process finds a channel. A worker's processes share it, unless each has its own files."""
    return folder / str(process) if channel.distribution == "Sharded" and processes > 1 else folder


def relative_names(uri: str, files: list[File]) -> list[str]:
    """Each file's path below the last folder that the location names in full."""
    paths = [PurePosixPath(file.location).parts for file in files]
    levels = zip(PurePosixPath(public(uri)).parts, *(path[:-1] for path in paths), strict=False)
    named = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
    return ["/".join(part for part in path[named:] if part not in ("/", "..")) for path in paths]


def _copy(source: Input, file: File, path: Path) -> str:
    """Copies one file, and returns its SHA-256."""
    digest = hashlib.sha256()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with source.open(file) as reader, path.open("wb") as copy:
            while chunk := reader.read(CHUNK_BYTES):
                copy.write(chunk)
                digest.update(chunk)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            advice = "raise resources.scratch, or shard the channel over more workers"
            raise JobError(
                Reason.SCRATCH_FULL, f"{file.location} does not fit on the disk: {advice}"
            ) from None
        raise
    return digest.hexdigest()
