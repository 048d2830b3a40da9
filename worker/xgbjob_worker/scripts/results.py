"""From the model and output folders of all workers to the job's output."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from xgbjob_worker.crew import Crew
from xgbjob_worker.errors import JobError
from xgbjob_worker.model_file import MODEL
from xgbjob_worker.scripts.folders import Folders, files_in
from xgbjob_worker.scripts.messages import MOST_FILE_BYTES, Result
from xgbjob_worker.storage.commit import MARKER, REPORT

TAKEN = (MARKER, REPORT, "report.html")
"""The job's own files. A script's of these names go into `script/`."""
_EMPTY = hashlib.sha256().hexdigest()


def collect(folders: Folders) -> dict[str, Path]:
    """This worker's files, by their names in the output."""
    files = {f"script/{n}" if n in TAKEN else n: path for n, path in files_in(folders.output_data).items()}
    return files | {f"model/{name}": path for name, path in files_in(folders.model).items()}


def digest(path: Path) -> str:
    try:
        if path.stat().st_size > MOST_FILE_BYTES:
            raise JobError(
                "OutputUnwritable", f"{path} is over {MOST_FILE_BYTES >> 30} GiB: write it in parts."
            )
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except PermissionError:
        advice = "Name the script's user in the template's runAsUser, or let the group read the file."
        raise JobError("OutputUnwritable", f"{path} cannot be read by the agent. {advice}") from None


def owners(results: Sequence[Result]) -> tuple[dict[str, int], list[str]]:
    """Which worker delivers each file, the first that has any content for it, and which files differ."""
    chosen: dict[str, int] = {}
    differing = set()
    for index, result in enumerate(results):
        for name, own in result.files.items():
            theirs = results[chosen.setdefault(name, index)].files[name]
            if theirs == _EMPTY != own:
                chosen[name] = index
            elif own not in (theirs, _EMPTY):
                differing.add(name)
    return chosen, [
        f"Workers wrote different files named {n}: worker-{chosen[n]}'s is kept." for n in sorted(differing)
    ]


def deliver(crew: Crew, files: dict[str, Path]) -> None:
    for name, path in files.items():
        if name == MODEL:
            crew.submit_model(path.read_bytes())
        else:
            crew.write(name, path.read_bytes())
