"""Packs one of our modules, with all of ours that it imports, into an archive that Python imports from.

The copies lie in a package that is named after their digest. So in a server that holds models of several
releases each runs its own code, and none hides an xgbjob that is installed there.
"""

import hashlib
import io
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import xgbjob_api
import xgbjob_worker

_ROOTS = {package.__name__: Path(package.__path__[0]) for package in (xgbjob_api, xgbjob_worker)}
_IMPORT = re.compile(rb"from (xgbjob_(?:api|worker)[\w.]*) import (\([^)]*\)|.*)")


@dataclass(frozen=True)
class CodeArchive:
    content: bytes
    module: str
    """The name by which the module is imported from it."""


@cache
def archive_of(module: str) -> CodeArchive:
    """The archive has the same bytes whenever and wherever this release makes it."""
    import zipfile  # Only a tracker that saves a model needs it.

    sources = _sources(module)
    hashed = hashlib.sha256()
    for name, source in sources.items():
        hashed.update(name.encode() + source)
    package = f"xgbjob_{hashed.hexdigest()[:12]}"
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, source in {"__init__.py": b"", **sources}.items():
            moved = source.replace(b"from xgbjob_", b"from %b.xgbjob_" % package.encode())
            entry = zipfile.ZipInfo(f"{package}/{name}")
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, moved, zipfile.ZIP_DEFLATED, compresslevel=1)
    return CodeArchive(content.getvalue(), f"{package}.{module}")


def _sources(first: str) -> dict[str, bytes]:
    """The files of a module, of its packages and of what they import, by path."""
    sources, seen, waiting = {}, {""}, [first]
    while waiting:
        if (module := waiting.pop()) in seen:
            continue
        seen.add(module)
        waiting.append(module.rpartition(".")[0])
        root, *parts = module.split(".")
        path = _ROOTS[root].joinpath(*parts)
        file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        if file.is_file():  # Otherwise it is a name in a package.
            source = sources["/".join([root, *file.parts[len(_ROOTS[root].parts) :]])] = file.read_bytes()
            for origin, names in _IMPORT.findall(source):
                waiting.append(origin := origin.decode())
                if _is_package(origin):
                    waiting += [f"{origin}.{name}" for name in re.findall(r"\b[a-z_]\w*", names.decode())]
    return dict(sorted(sources.items()))


@cache
def _is_package(module: str) -> bool:
    root, *parts = module.split(".")
    return _ROOTS[root].joinpath(*parts).is_dir()
