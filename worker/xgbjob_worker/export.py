"""`python -m xgbjob_worker.export FOLDER [NAME...]` writes a job's output to standard output, as a tar file.

`xgbjob download` runs this in a pod that has the job's volume or credentials. That pod has the job's image,
so a client must get on with every released version of this command.
"""

import io
import sys
import tarfile
import time
from posixpath import basename
from typing import IO

from xgbjob_worker.output.commit import Snapshot
from xgbjob_worker.output.published import results
from xgbjob_worker.storage.folder import Folder

REPLACED = "a job saved its results there while it was being read: try again"


def _names(snapshot: Snapshot) -> list[str]:
    """Hidden files are left out, unless they are among a script's results."""
    present = snapshot.overlay(snapshot.folder.walk())
    listed = {name for result in results(snapshot) for name in result.files if "/." in f"/{name}"}
    hidden = listed & snapshot.overlay(snapshot.folder.find(listed))
    return sorted({name for name in present if not basename(name).startswith(".")} | hidden)


def export(folder: Folder, names: list[str], stream: IO[bytes]) -> None:
    """Writes the named files, or else all, as a tar stream. Raises OSError if they change meanwhile."""
    snapshot = Snapshot(folder)
    try:
        with tarfile.open(fileobj=stream, mode="w|") as archive:
            for name in names or _names(snapshot):
                data, entry = snapshot.read(name), tarfile.TarInfo(name)
                entry.size, entry.mtime = len(data), int(time.time())
                archive.addfile(entry, io.BytesIO(data))
    finally:
        if not snapshot.is_current():
            raise OSError(f"{folder.uri}: {REPLACED}")


def main(uri: str, *names: str) -> None:
    try:
        export(Folder(uri), list(names), sys.stdout.buffer)
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
