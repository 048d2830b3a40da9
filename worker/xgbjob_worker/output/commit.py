"""Replaces files of an output folder all at once, on a disk or in a bucket, and holds no lock.

1. A writer puts its files into a hidden *staging* folder of its own.
2. It *commits* them by creating a *manifest*, which lists what is to be moved into place and what is to go.
3. It *finishes* the commit: it does what the manifest says, and deletes it.

A reader sees the folder through the manifest, and the next writer first finishes it. So a writer may die at
any step.

Every commit writes a new report, so the digests of the reports tell one state of the folder from any other.
A manifest is named after the state that it replaces, and is created only if there is none of that name. Of
two writers that start from one state, one thus commits, and the other must look again. A manifest that comes
too late, when the folder has moved on, is void for everyone.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import PurePosixPath
from posixpath import dirname
from typing import Annotated, TypeVar

from pydantic import AfterValidator, Field, ValidationError

from xgbjob_api.base import Record
from xgbjob_api.locations import is_remote
from xgbjob_worker.storage.files import FileChangedError
from xgbjob_worker.storage.folder import Folder, locate, sha256

T = TypeVar("T")

MARKER = "_SUCCESS"
REPORT = "report.json"
REPORTS = (REPORT, "predict-report.json", "evaluate-report.json")
HIDDEN = ".xgbjob-"
"""How the names of staging folders and manifests begin."""

_MANIFEST = re.compile(rf"{re.escape(HIDDEN)}[0-9a-f]{{32}}\.json")
_LARGEST_REPORT_BYTES = 256 << 20
_TRIES = 20
_REQUESTS = 16
"""How many requests a bucket gets at a time."""


def _inside(name: str) -> str:
    if {"", ".", ".."}.intersection(name.split("/")):
        raise ValueError(f"{name} is not a path inside the folder")
    return name


Name = Annotated[str, AfterValidator(_inside)]
Digests = dict[Name, str]
"""The SHA-256 of files, by name."""


class CommitManifest(Record):
    """The list of what one commit moves into place and removes."""

    format_version: int = 1
    staging: Name
    moves: Digests
    """The staged files."""
    replaces: Digests = Field(default_factory=dict)
    """The files that go, whether or not a staged one takes their place."""
    succeeded: bool = True
    """Whether the folder gets `_SUCCESS`."""
    discards: list[Name] = Field(default_factory=list)
    """The staging folders of writers that can no longer commit."""
    base: Digests = Field(default_factory=dict)
    """The reports that were there before."""

    @property
    def name(self) -> str:
        return f"{HIDDEN}{digest(json.dumps(self.base, sort_keys=True).encode())[:32]}.json"

    @property
    def removals(self) -> set[str]:
        return self.replaces.keys() - self.moves.keys()

    def staged(self, name: str) -> str:
        return f"{self.staging}/{staged_name(name, self.moves[name])}"

    def applies_to(self, reports: Digests) -> bool:
        """Whether each report is as it was before this commit, or as it will be after."""
        before = {name: content for name, content in self.base.items() if name not in self.replaces}
        after = before | self.moves
        return all(reports.get(name) in (self.base.get(name), after.get(name)) for name in REPORTS)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def staged_name(name: str, content: str = "") -> str:
    """A file's name in a staging folder. It ends in the content's digest, so no late write can change it."""
    return f".{digest(name.encode())[:32]}-{content}"


class Snapshot:
    """An output folder as of its latest commit, finished or not. Check `is_current` after reading it."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._base = _reports(folder)
        self._manifest_names, self.stagings = _hidden(folder)
        self.manifest = _valid_manifest(folder, self._manifest_names)
        """That of a commit that is not finished."""

    def is_current(self) -> bool:
        """The manifest is looked for first: a commit that has finished by then shows in the reports."""
        manifest = _valid_manifest(self.folder, _hidden(self.folder)[0])
        return manifest == self.manifest and (manifest is not None or _reports(self.folder) == self._base)

    def read(self, name: str) -> bytes:
        if manifest := self.manifest:
            if name in manifest.moves:
                with suppress(FileNotFoundError):
                    return self.folder.read(manifest.staged(name))
            elif name == MARKER and manifest.succeeded:
                return b""
            elif name in manifest.removals:
                raise FileNotFoundError(f"cannot read {(self.folder / name).uri}: there is no such file")
        return self.folder.read(name)

    def get(self, name: str) -> bytes | None:
        """Reads a file, or returns None if there is none."""
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return self.read(name)
        return None

    def overlay(self, names: Iterable[str]) -> set[str]:
        """What a listing of the folder will be once the commit is finished."""
        if not (manifest := self.manifest):
            return set(names)
        return (set(names) - manifest.removals) | manifest.moves.keys() | {*[MARKER] * manifest.succeeded}

    def reports(self) -> dict[str, bytes]:
        """The files that have a report's name, whoever wrote them."""
        base = self.manifest.base if self.manifest else self._base
        present = self.overlay(name for name, content in base.items() if content)
        return {name: content for name in REPORTS if name in present and (content := self.get(name))}

    def commit(self, manifest: CommitManifest) -> CommitManifest | None:
        """Makes the staged files the folder's, unless another writer has committed since this snapshot."""
        for void in self._manifest_names:
            self.folder.delete(void)
        manifest = manifest.replace(base=self._base)
        self.folder.create(manifest.name, manifest.model_dump_json().encode())
        if valid := _valid_manifest(self.folder, [manifest.name]):
            return manifest if valid == manifest else None
        self.folder.delete(manifest.name)
        finished = any(manifest.moves.get(name) == content for name, content in _reports(self.folder).items())
        return manifest if finished else None


def consistently(
    folder: Folder, read: Callable[[Snapshot], T], take: Callable[[Folder], Snapshot] = Snapshot
) -> T:
    """Calls `read` on a snapshot of the folder, again and again until no commit came in between."""
    for _ in range(_TRIES):
        snapshot = take(folder)
        try:
            value = read(snapshot)
        except Exception:
            if snapshot.is_current():
                raise
        else:
            if snapshot.is_current():
                return value
    raise OSError(f"cannot read {folder.uri}: its results keep being replaced")


def settled(folder: Folder) -> Snapshot:
    """Finishes any unfinished commit, and returns a snapshot of the folder."""
    while manifest := (snapshot := Snapshot(folder)).manifest:
        with suppress(FileChangedError):  # Its writer is finishing it too.
            _require_untouched(snapshot, manifest)
            finish(folder, manifest)
    return snapshot


def finish(folder: Folder, manifest: CommitManifest) -> None:
    """Does what the manifest says. Any step may be repeated, also by several writers at once.

    The new report comes before an old one goes, so that the folder never looks as it did in an earlier state.
    """

    def move(name: str) -> None:
        with suppress(FileNotFoundError):
            folder.move(manifest.staged(name), name)

    def remove(name: str) -> None:
        if locate((folder / manifest.name).uri).stat():  # Or else the name may be a later result's by now.
            with suppress(IsADirectoryError):  # It has been removed, and a folder has taken its name.
                folder.delete(name)

    if _valid_manifest(folder, [manifest.name]) != manifest:
        return
    if manifest.succeeded:
        remove(MARKER)
    for name in REPORTS:
        if name in manifest.moves:
            move(name)
    _each(folder, remove, manifest.removals)
    for inner in sorted(parents(manifest.removals), reverse=True):
        (folder / inner).prune()
    _each(folder, move, manifest.moves.keys() - REPORTS)
    for inner in sorted({dirname(name) for name in manifest.moves}):
        (folder / inner).sweep()
    if manifest.succeeded:
        folder.write(MARKER, b"")
    for staging in [*manifest.discards, manifest.staging]:
        discard(folder / staging)
    folder.delete(manifest.name)


def discard(staging: Folder) -> None:
    _each(staging, staging.delete, staging.names())
    staging.prune()


def parents(names: Iterable[str]) -> set[str]:
    """The folders on the way to these files."""
    return {str(parent) for name in names for parent in PurePosixPath(name).parents[:-1]}


def _require_untouched(snapshot: Snapshot, manifest: CommitManifest) -> None:
    """Raises FileExistsError if someone has put a file in the way since the commit's writer died."""
    folder, staged = snapshot.folder, set((snapshot.folder / manifest.staging).names())
    waiting = {name for name, content in manifest.moves.items() if staged_name(name, content) in staged}
    for name, file in folder.find(waiting | manifest.removals).items():
        if sha256(file) not in (manifest.replaces.get(name), manifest.moves.get(name)):
            if not snapshot.is_current():
                return
            raise FileExistsError(
                f"{file.location} is in the way of results that are being saved: move it away"
            )


def _each(folder: Folder, act: Callable[[str], None], names: Iterable[str]) -> None:
    """Acts on each name, in parallel if the folder is in a bucket."""
    if not is_remote(folder.uri):
        for name in sorted(names):
            act(name)
        return
    with ThreadPoolExecutor(_REQUESTS) as pool:
        list(pool.map(act, sorted(names)))


def _hidden(folder: Folder) -> tuple[list[str], list[str]]:
    """The names of the manifests, and of the staging folders."""
    try:
        files, folders = locate(folder.uri).children()
    except PermissionError:  # A reader may have the right to get objects, and none to list them.
        return [], []
    return sorted(filter(_MANIFEST.fullmatch, files)), sorted(n for n in folders if n.startswith(HIDDEN))


def _valid_manifest(folder: Folder, names: Iterable[str]) -> CommitManifest | None:
    """Reads the first of these manifests that applies to the folder as it is."""
    for name in names:
        with suppress(FileNotFoundError, ValidationError):
            manifest = CommitManifest.model_validate_json(folder.read(name))
            if manifest.applies_to(_reports(folder)):
                return manifest
    return None


def _reports(folder: Folder) -> Digests:
    """Digests the folder's reports, but for a file that is far too large.

    report.json is read last, since it is the first to change.
    """
    reports = {}
    for name in reversed(REPORTS):
        with suppress(FileNotFoundError, PermissionError):
            if file := locate((folder / name).uri).stat():
                reports[name] = digest(folder.read(name)) if file.size <= _LARGEST_REPORT_BYTES else ""
    return reports
