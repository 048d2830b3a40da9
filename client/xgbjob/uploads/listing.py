"""The files that a job reads at a plain path, found by the very rules by which its workers find them.

Each function returns no file if nothing is there. Those rules load numpy and pyarrow, so they come late.
"""

import os
from contextlib import suppress
from pathlib import Path

from xgbjob_api.spec import Script
from xgbjob_worker.output.commit import HIDDEN, MARKER, REPORT
from xgbjob_worker.output.model_file import MODEL, output_folders
from xgbjob_worker.output.promoted import PromotedModels
from xgbjob_worker.output.published import SCHEMA
from xgbjob_worker.storage import File, Folder, Input
from xgbjob_worker.storage.folder import locate


def rows(pattern: str) -> list[File]:
    """The files of a data set, with those that hold the sizes of their queries."""
    if not (matched := _matched(pattern)):
        return []
    from xgbjob_worker.data.read import GROUP_SUFFIXES, data_files

    files = data_files(pattern)[0]
    beside = (Input(pattern).beside(file, suffix) for file in files for suffix in GROUP_SUFFIXES)
    return [*files, *filter(None, beside)] or matched


def channel(pattern: str, output: str | None) -> list[File]:
    """The files of a script's channel, without the earlier results in the job's `output`."""
    from xgbjob_worker.kinds.script.channels import channel_files

    return channel_files(pattern, output) if _matched(pattern) else []


def code(location: str, hidden: list[str]) -> list[File]:
    """The files of `script.source`. What is hidden in it may hold credentials, and is added to `hidden`."""
    from xgbjob_worker.kinds.script.code import source_files

    def takes(path: str) -> bool:
        if is_hidden := Path(path).name.startswith("."):
            hidden.append(os.path.normpath(path))
        return not is_hidden

    return source_files(location, takes)


def model(location: str) -> list[File]:
    """A model file, or what tells of the model in a job's output folder, or of a promoted one."""
    file = locate(location).stat()
    if not file and (current := PromotedModels(to := Folder(location)).current()):
        return [*to.find([current.name]).values(), *model((to / current.model).uri)]
    for folder in map(Folder, output_folders(location, is_file=file is not None)):
        if any(name.startswith(HIDDEN) for name in folder.names()):
            raise OSError(f"a job has not finished saving {folder.uri}: wait for it, or run it again")
        if MODEL in (found := folder.find([MODEL, SCHEMA, REPORT, MARKER])):
            return list(found.values())
    return [file] if file else []


def programs(script: Script, folder: Path) -> list[File]:
    """The programs in `folder` that a script's command names by a relative path, and what they import."""
    from xgbjob_worker.kinds.script.environment import named_programs

    words = (word for index in (0, 1) for word in script.on_worker(index).command)
    command = " ".join(word for word in words if not word.startswith("/"))
    paths = [os.path.relpath(path, folder.resolve()) for path in named_programs(command.encode(), folder)]
    if outside := [path for path in paths if path.startswith("../")]:
        raise OSError(f"it needs {outside[0]}, outside the manifest's folder: name the code in script.source")
    return [file for path in paths if (file := locate(path).stat())]


def _matched(pattern: str) -> list[File]:
    with suppress(FileNotFoundError):
        return Input(pattern).files()
    return []
