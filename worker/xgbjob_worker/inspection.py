"""`python -m xgbjob_worker.inspection CLAIM FILE` writes what a claim holds into a file, as JSON.

The operator runs this once a claim's job is gone, and deletes the claim if it holds nothing. So every file
counts unless it is known to be of no use without its job, and a folder that cannot be read is an error.
"""

import json
import posixpath
import re
import sys
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from os import stat_result
from pathlib import Path

from xgbjob_api.claims import Contents, Holds, SavedResults, claim_name
from xgbjob_api.locations import CLAIM_SCHEME
from xgbjob_api.status import watched_text
from xgbjob_worker.output import published
from xgbjob_worker.output.commit import HIDDEN, REPORTS, Snapshot
from xgbjob_worker.output.promoted import MODEL_FOLDER
from xgbjob_worker.storage import Folder
from xgbjob_worker.storage.disk import UNFINISHED, Disk

_JOB_FOLDER = "[^/]+/(namespaces/[^/]+/)?"
_CHECKPOINT = re.compile(rf"{_JOB_FOLDER}[0-9a-f]{{12}}/checkpoints/")
_BOOKKEEPING = re.compile(rf"{_JOB_FOLDER}(\.jobs/|\.uploads/|\.fingerprint\.json$)")
"""In a job's folder: what a tracker leaves for its successor, the logs, and copies of the user's files."""
_STAGED = re.compile(rf"(^|/){re.escape(HIDDEN)}[^/]+/[^/]+$")
"""Results that are not committed. Those that are have their manifest beside their folder."""
_LONGEST_SCORE = 200
"""The kubelet passes on only 4096 bytes of the answer."""


def inspect(claim: str) -> Contents:
    """Says what a mounted claim holds. Raises OSError if that cannot be told."""
    root = Folder(f"{CLAIM_SCHEME}{claim}")
    files = dict(Disk(root.uri).files())
    kept = {name: file for name, file in files.items() if not _is_disposable(name)}
    saved = max(_results(root, claim, kept), key=lambda found: found[0], default=None)
    if saved:
        holds = Holds.RESULTS
    elif any(map(_CHECKPOINT.match, kept)):
        holds = Holds.CHECKPOINTS
    else:
        holds = Holds.FILES if kept else Holds.NOTHING
    newest = max((file.st_mtime for file in kept.values()), default=None)
    return Contents(
        holds=holds,
        size_bytes=sum(file.st_size for file in kept.values()),
        time=None if newest is None else datetime.fromtimestamp(int(newest), UTC),
        results=saved[1] if saved else None,
    )


def _is_disposable(name: str) -> bool:
    if UNFINISHED.fullmatch(posixpath.basename(name)):
        return True
    return not _CHECKPOINT.match(name) and bool(_BOOKKEEPING.match(name) or _STAGED.search(name))


def _results(
    root: Folder, claim: str, files: Mapping[str, stat_result]
) -> Iterator[tuple[tuple[bool, float], SavedResults]]:
    """The results of the claim's own jobs, each with its rank: newer is better, and a rejection is worst."""
    for name, file in files.items():
        inner, base = posixpath.split(name)
        if _CHECKPOINT.match(name) or not (base in REPORTS or base.startswith(HIDDEN)):
            continue
        if MODEL_FOLDER.fullmatch(posixpath.basename(inner)):  # A promoted copy is no job's output.
            continue
        snapshot = Snapshot(root / inner if inner else root)
        for result in published.results(snapshot):
            summary = result.summary
            if claim_name(summary.job.name) != claim or (base in REPORTS and base != result.report):
                continue
            metrics = json.loads(snapshot.read(result.report)).get("metrics") or {}
            score = watched_text(summary.watched, metrics)
            saved = SavedResults(
                uid=summary.job.uid,
                task=summary.task,
                output=snapshot.folder.uri,
                model_sha256=summary.model.sha256 if summary.model else None,
                score=score and score[-_LONGEST_SCORE:],
            )
            yield (not summary.failure, file.st_mtime), saved


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(inspect(sys.argv[1]).model_dump_json(exclude_none=True))
