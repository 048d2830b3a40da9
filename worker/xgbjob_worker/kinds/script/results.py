"""Collects the files that a script's processes leave, and names them in the job's output."""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from xgbjob_api.reasons import Reason
from xgbjob_worker.errors import JobError
from xgbjob_worker.kinds.script.folders import Folders, files_in
from xgbjob_worker.kinds.script.messages import MAX_FILE_BYTES, ResultFile
from xgbjob_worker.output.commit import HIDDEN, MARKER, REPORTS
from xgbjob_worker.output.model_file import MODEL
from xgbjob_worker.output.published import page_of
from xgbjob_worker.rank.process_group import ProcessGroup

TAKEN = (MARKER, *REPORTS, *map(page_of, REPORTS))
"""The job's own files. A script's of these names go into `script/`."""
MAX_NAMED = 3
_EMPTY = hashlib.sha256().hexdigest()


def collect(folders: Folders, worker: int, processes: int) -> dict[ResultFile, Path]:
    """Finds this worker's files. The model folder comes first, so that it keeps its names."""
    files = {}
    for process in range(processes):
        model, output = (files_in(each, linked_folders=True) for each in folders.results_of(process))
        named = [(f"model/{name}", path) for name, path in model.items()]
        named += [(f"script/{n}" if _is_taken(n) else n, path) for n, path in output.items()]
        for name, path in named:
            files[ResultFile(rank=worker * processes + process, name=name, sha256=_digest(path))] = path
    return files


def _is_taken(name: str) -> bool:
    return name.partition("/")[0] in TAKEN or name.startswith(HIDDEN)


def _digest(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise JobError(
                Reason.OUTPUT_UNWRITABLE, f"{path} is over {MAX_FILE_BYTES >> 30} GiB: write it in parts."
            )
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except PermissionError:
        advice = "Name the script's user in the template's runAsUser, or let the group read the file."
        raise JobError(Reason.OUTPUT_UNWRITABLE, f"{path} cannot be read by the agent. {advice}") from None


def arrange(files: Sequence[ResultFile]) -> dict[ResultFile, str]:
    """Each file's name in the output, but for copies. `files` are those of all ranks, in their order.

    The first file that is not empty keeps its name. One that differs from it, or has the name of a folder,
    goes under `rank-N/`. An empty one is dropped, since ranks often open a file that only one of them fills.
    """
    output, displaced = _Tree(), []
    for file in sorted(files, key=lambda file: file.sha256 == _EMPTY):
        if first := output.files.get(file.name):
            if file.sha256 not in (first.sha256, _EMPTY):
                displaced.append(file)
        elif not output.add(file.name, file):
            displaced.append(file)
    for file in displaced:
        for folder in (f"rank-{file.rank}" + f"-{n}" * (n > 1) for n in itertools.count(1)):
            if output.add(f"{folder}/{file.name}", file):
                break
    return {file: name for name, file in output.files.items()}


class _Tree:
    """A set of paths in which no name is both a file and a folder."""

    def __init__(self) -> None:
        self.files: dict[str, ResultFile] = {}
        self._folders: set[str] = set()

    def add(self, name: str, file: ResultFile) -> bool:
        """False if the name is in use, or one of its folders is a file."""
        above = set(map(str, PurePosixPath(name).parents))
        if name in self.files or name in self._folders or any(folder in self.files for folder in above):
            return False
        self.files[name] = file
        self._folders |= above
        return True


def clashes(names: dict[ResultFile, str]) -> list[str]:
    """The warning that says where the displaced files are."""
    moved = [name for file, name in names.items() if name != file.name]
    if not moved:
        return []
    more = f" and {len(moved) - MAX_NAMED} more" * (len(moved) > MAX_NAMED)
    named = ", ".join(moved[:MAX_NAMED])
    return [f"The script wrote different files of one name. All are kept: see {named}{more}."]


def deliver(group: ProcessGroup, files: Iterable[tuple[str, Path]]) -> None:
    """Sends files to the tracker, under their names in the output."""
    for name, path in files:
        if name == MODEL:
            group.submit_model(path.read_bytes())
        else:
            group.write(name, path.read_bytes())
