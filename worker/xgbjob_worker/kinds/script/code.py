"""Packs and unpacks the script's code.

One worker reads it, and all get that copy, so an edit cannot split a running job.
"""

import io
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from xgbjob_api.protocol import script_folders
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import Script
from xgbjob_worker.errors import JobError
from xgbjob_worker.storage import File, Input, public
from xgbjob_worker.storage.errors import fetching
from xgbjob_worker.storage.folder import locate

MAX_BYTES = 64 << 20
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
NOT_CODE = (".git", ".venv", "__pycache__", "xgbjob-runs")

Files = Iterable[tuple[str, bytes]]


def pack(script: Script) -> bytes:
    """Reads the code into a zip archive whose bytes depend on nothing but the files' names and contents."""
    location = script.source or script_folders.CONFIG_MAP
    with fetching("script.source" if script.source else "script.configMap"):
        files = sorted(_read(location))
        if not files:
            raise FileNotFoundError(f"there is no file in {public(script.source or script.config_map or '')}")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files:
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def unpack(packed: bytes, folder: Path) -> None:
    """Extracts the code and makes every file executable, since no ConfigMap or bucket says which are."""
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        for name in archive.namelist():
            Path(archive.extract(name, folder)).chmod(0o775)


def source_files(location: str, takes: Callable[[str], bool]) -> list[File]:
    """Lists the files that `pack` would read, and refuses them if they are too large.

    `takes` says of each location inside a folder whether it counts.
    """
    file = None if location.endswith("/") else locate(location).stat()
    files = [file] if file else [file for _, file in _walk(location.rstrip("/") or "/", "", takes)]
    _check_size(file.size for file in files)
    return files


def _read(location: str) -> Files:
    """Reads a folder, an archive or a single file."""
    file = None if location.endswith("/") else locate(location).stat()
    if file is None:
        files = dict(_walk(location.rstrip("/") or "/", "", lambda _: True))
        _check_size(file.size for file in files.values())
        return [(name, locate(file.location).read()) for name, file in files.items()]
    _check_size([file.size])
    name, content = PurePosixPath(file.location).name, Input(location).open(file).read()
    try:
        if name.endswith(".zip"):
            return _unzip(content)
        return _untar(content) if name.endswith(TAR_SUFFIXES) else [(name, content)]
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, KeyError) as error:
        cause = str(error).partition("\n")[0]
        raise JobError(Reason.INVALID_DATA, f"script.source: {file.location} is damaged: {cause}") from None


def _walk(location: str, prefix: str, takes: Callable[[str], bool]) -> Iterator[tuple[str, File]]:
    """Lists the files under a folder.

    Unlike data, code includes names such as `__init__.py`. The kubelet's own begin with two dots.
    """
    files, folders = locate(location).children()
    yield from ((prefix + name, file) for name, file in files.items() if takes(file.location))
    for name in folders:
        if name not in NOT_CODE and not name.startswith("..") and takes(f"{location}/{name}"):
            yield from _walk(f"{location}/{name}", f"{prefix}{name}/", takes)


def _unzip(content: bytes) -> Files:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        _check_size(member.file_size for member in members)
        return [(member.filename, archive.read(member)) for member in members]


def _untar(content: bytes) -> Files:
    files, size = [], 0
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for member in archive:
            _check_size([size := size + member.size])
            if opened := archive.extractfile(member):
                files.append((str(PurePosixPath(member.name)), opened.read()))
    return files


def _check_size(sizes: Iterable[int]) -> None:
    if sum(sizes) > MAX_BYTES:
        raise JobError(
            Reason.DATA_LIMIT_EXCEEDED,
            f"script.source holds over {MAX_BYTES >> 20} MiB: put data in a channel, libraries in the image",
        )
