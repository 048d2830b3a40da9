"""Refuses tables of Delta Lake, Iceberg and Hudi whose files also hold rows that were deleted or replaced."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from xgbjob_worker.storage import Folder, Input
from xgbjob_worker.storage.folder import locate
from xgbjob_worker.storage.inputs import Listing, Match, inside

PARTITIONS = re.compile(r"(?:(?:^|/)[^/]*=[^/]*)*/?$")
ICEBERG_METADATA = re.compile(r"v?(\d+).*\.metadata\.json")
COMMIT = re.compile(r"\d{20}\.json")


def refuse_stale_rows(match: Match) -> None:
    """Refuses files of a table, unless its log shows that all of their rows are current."""
    for folder, (_, folders) in {**dict(_above(match)), **match.listings}.items():
        if not {"_delta_log", ".hoodie", "metadata"}.intersection(folders):
            continue
        prefix = inside(folder, "")
        paths = [
            file.location.removeprefix(prefix) for file in match.files if file.location.startswith(prefix)
        ]
        if paths and (table := _stale_table(Folder(folder or "."), folders, paths)):
            raise OSError(
                f"{folder or '.'} is {table} table, whose files may also hold its deleted and replaced rows: "
                "export it as plain Parquet"
            )


def _above(match: Match) -> Iterator[tuple[str, Listing]]:
    """The folders where a table would be, if the search began in one of its partitions or in its `data`
    folder.
    """
    for start in list(match.listings)[:1]:
        root = PARTITIONS.sub("", start, count=1)
        for folder in dict.fromkeys([root, re.sub(r"(^|/)data$", "", root)]):
            if folder != start.rstrip("/"):
                try:
                    yield folder, locate(folder).children()
                except ConnectionError:
                    raise
                except OSError:  # The job may have no right to look above its input.
                    continue


def _stale_table(table: Folder, folders: list[str], paths: list[str]) -> str | None:
    """The kind of table, such as `a Hudi`, if these files of it may hold stale rows."""
    if ".hoodie" in folders:
        return "a Hudi"
    if "_delta_log" in folders:
        return None if _delta_files(table / "_delta_log").issuperset(paths) else "a Delta Lake"
    names = (table / "metadata").names()
    versions = {int(found[1]): name for name in names if (found := ICEBERG_METADATA.fullmatch(name))}
    if not versions or not any(path.startswith(("data/", "metadata/")) for path in paths):
        return None
    current = all(path.startswith("data/") for path in paths) and _all_current(table, versions[max(versions)])
    return None if current else "an Iceberg"


def _delta_files(log: Folder) -> set[str]:
    """The files that the commits still in the log have added, and have not removed in whole or in part."""
    files: set[str] = set()
    try:
        for name in filter(COMMIT.fullmatch, log.names()):
            actions = [json.loads(line) for line in log.read(name).splitlines() if line.strip()]
            files -= {unquote(action["remove"]["path"]) for action in actions if action.get("remove")}
            added = [action["add"] for action in actions if action.get("add")]
            files |= {unquote(file["path"]) for file in added if not file.get("deletionVector")}
    except (ValueError, KeyError, TypeError, AttributeError):
        return set()
    return files


def _all_current(table: Folder, metadata: str) -> bool:
    """Whether Iceberg's current snapshot has all files of the `data` folder, and deletes from none."""
    with suppress(ValueError, KeyError, TypeError, FileNotFoundError):
        state = json.loads(table.read(f"metadata/{metadata}"))
        summaries = {snapshot["snapshot-id"]: snapshot["summary"] for snapshot in state["snapshots"]}
        summary = summaries[state["current-snapshot-id"]]
        files = len(Input((table / "data/").uri).files())
        return int(summary["total-data-files"]) == files and not int(summary.get("total-delete-files", 0))
    return False
