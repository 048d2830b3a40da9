"""The files that an input location names: a file, a folder or a glob, with `{a,b}` for several."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from xgbjob_worker.storage.files import File, Reader, public
from xgbjob_worker.storage.folder import locate

WILDCARD = re.compile(r"[*?\[]")
TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}

Listing = tuple[dict[str, File], list[str]]
"""A folder's files by name, and the names of its folders."""


@dataclass(frozen=True)
class Match:
    """What one alternative of a location names."""

    pattern: str
    files: list[File]
    """By name."""
    listings: dict[str, Listing]
    """The folders that were searched. There are none if the pattern is the name of a file."""


class Input:
    """Lists and opens the files of one input location."""

    def __init__(self, location: str) -> None:
        self._patterns = alternatives(location)

    def files(self) -> list[File]:
        """Lists each file once: alternatives in the order written, and within each by name."""
        return list({file.location: file for match in self.matches() for file in match.files}.values())

    def matches(self) -> Iterator[Match]:
        """Yields what each alternative names. Raises FileNotFoundError for one that names no file."""
        for pattern in self._patterns:
            files, listings = _find(pattern)
            if not files:
                raise FileNotFoundError(f"there is no file at {public(pattern)}")
            yield Match(public(pattern), sorted(files, key=lambda file: file.location), listings)

    def beside(self, file: File, suffix: str) -> File | None:
        """The file whose name is that of `file` followed by `suffix`."""
        return locate(file.location + suffix).stat()

    def open(self, file: File) -> Reader:
        """Opens one of its files, with the signature that `file.location` leaves out."""
        signed = (pattern for pattern in self._patterns if public(pattern) == file.location)
        return locate(next(signed, file.location)).open(file)


def alternatives(location: str) -> list[str]:
    """Expands `{a,b}` as a shell does."""
    braces = re.search(r"\{([^{}]*,[^{}]*)\}", location)
    if not braces:
        return [location]
    before, after = location[: braces.start()], location[braces.end() :]
    return [found for part in braces[1].split(",") for found in alternatives(before + part.strip() + after)]


def inside(folder: str, path: str) -> str:
    """The location of a path in a folder. The working directory is the folder with no name."""
    return f"{folder.rstrip('/')}/{path}" if folder else path


def _find(pattern: str) -> tuple[list[File], dict[str, Listing]]:
    """Returns the files that one alternative names, and the folders that were searched for them."""
    listings: dict[str, Listing] = {}
    web = pattern.startswith(("http://", "https://"))
    if not web and (wildcard := WILDCARD.search(pattern)):
        cut = pattern.rfind("/", 0, wildcard.start()) + 1
        if matches := list(_walk(pattern[:cut], pattern[cut:].rstrip("/").split("/"), listings)):
            return matches, listings
    if file := None if pattern.endswith("/") and not web else locate(pattern).stat():
        return [file], {}
    return [] if web else list(_walk(pattern, [], listings)), listings


def _walk(folder: str, parts: list[str], listings: dict[str, Listing]) -> Iterator[File]:
    """The files under `folder` that `parts` match. A matching folder gives all that it holds."""
    if folder not in listings:
        listings[folder] = locate(folder).children()
    files, folders = listings[folder]
    if not parts and (logs := TABLE_LOGS.keys() & folders):
        raise OSError(
            f"{folder} is a {TABLE_LOGS[min(logs)]} table, whose files also hold its deleted and replaced "
            "rows: export it as plain Parquet"
        )
    part, rest = (parts[0], parts[1:]) if parts else ("*", [])
    if part == "**":
        yield from _walk(folder, rest, listings)
        if not rest:
            return
        part, rest = "*", parts
    if not rest:
        yield from (file for name, file in files.items() if _matches(name, part))
    for name in folders:
        if _matches(name, part):
            yield from _walk(inside(folder, name), rest, listings)


def _matches(name: str, part: str) -> bool:
    """Whether a name matches one part of a glob.

    Wildcards pass over dot files and markers such as `_SUCCESS`, but not a Hive partition such as `_day=1`.
    """
    litter = name == "lost+found" or name.endswith("_$folder$")
    hidden = litter or name.startswith(".") or (name.startswith("_") and "=" not in name)
    return name == part or (fnmatchcase(name, part) and not hidden)
