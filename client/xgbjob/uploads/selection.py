"""Decides for each plain path of a manifest whether it is uploaded, left to the pod, or refused."""

import os
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from xgbjob.errors import ManifestError
from xgbjob.manifest import Manifest
from xgbjob.uploads import listing
from xgbjob_api.locations import filled_in, is_plain
from xgbjob_api.spec import JobSpec
from xgbjob_api.spec.upload import MOST_BYTES, MOST_FILES
from xgbjob_api.templates import WORKING_FOLDER, containers, is_mounted
from xgbjob_api.text import printable
from xgbjob_worker.errors import JobError
from xgbjob_worker.storage import File
from xgbjob_worker.storage.disk import Disk, relative_to
from xgbjob_worker.storage.inputs import WILDCARD, alternatives

PROGRAMS = ".xgbjob-code"
"""Becomes `script.source` of a script that names none, and whose command names local programs."""
_EXAMPLE_FILE = "data/flights.csv.gz"
_EXAMPLE_FOLDER = "data/libsvm"
"""The data in our own worker images."""

Lister = Callable[[str], list[File]]


@dataclass
class Selection:
    """The local files that a job needs, and its spec as it is to be submitted."""

    spec: JobSpec
    files: dict[str, File] = field(default_factory=dict)
    """By the path at which workers look for each. Their locations are absolute."""
    hidden: list[str] = field(default_factory=list)
    """The hidden files and folders of `script.source`, which stay on this machine."""

    @property
    def distinct(self) -> list[File]:
        """Each file once, however many paths lead to it."""
        return list({file.location: file for _, file in sorted(self.files.items())}.values())

    @property
    def size(self) -> int:
        return sum(file.size for file in self.distinct)

    def describe(self, *, in_full: bool) -> Iterator[str]:
        """Lines that say what is uploaded, with every file if `in_full`."""
        if paths := sorted(self.files):
            yield printable(f"to upload: {_first(paths, 3)} ({self.size:,} bytes)")
        for path in paths if in_full and paths[1:] else ():
            yield printable(f"  {path} ({self.files[path].size:,} bytes)")
        if hidden := sorted(self.hidden):
            names = _first(hidden, len(hidden) if in_full else 10)
            yield printable(f"hidden, so not uploaded: {names}. To send those, make script.source an archive")

    def add(self, files: list[File], under: str = "") -> None:
        for file in files:
            path = posixpath.normpath(posixpath.join(under, file.location))
            if path != path.encode(errors="replace").decode():
                raise OSError(f"the name of {path} is not UTF-8: rename it")
            real = file.replace(location=Disk(file.location).canonical())
            if self.files.setdefault(path, real).location != real.location:
                raise OSError(f"{file.location} would hide another file, {path}: write it without `..`")


def _first(names: list[str], count: int) -> str:
    return ", ".join(names[:count]) + (f" and {len(names) - count:,} more" if names[count:] else "")


def select(manifest: Manifest) -> Selection:
    """Lists what to upload, and reads no more than `xgbjob run` does to list it. Raises ManifestError."""
    spec = manifest.job.spec
    selection = Selection(spec)
    with relative_to(manifest.folder):
        for name, step in _steps(selection, manifest):
            try:
                step()
            except (OSError, JobError) as error:
                raise ManifestError(f"spec.{name}: {error}") from None
    if selection.size > MOST_BYTES or len(selection.files) > MOST_FILES:
        raise ManifestError(
            f"the manifest names {len(selection.files):,} local files of {selection.size:,} bytes, and "
            f"submit uploads up to {MOST_FILES:,} files and {MOST_BYTES >> 30} GiB: "
            "put them in a bucket or on a claim, and name them by s3://, gs://, az:// or pvc://"
        )
    return selection


def _steps(selection: Selection, manifest: Manifest) -> Iterator[tuple[str, Callable[[], None]]]:
    """Each field that may name local files, and what adds them to the selection."""
    spec = manifest.job.spec
    templates = [spec.template, spec.script and spec.script.master and spec.script.master.template]
    pod = _Pod(spec.image, [template for template in templates if isinstance(template, dict)])
    for name, location, lister in _inputs(spec, manifest, selection.hidden):
        for pattern in alternatives(location) if name.startswith(("data", "script.ch")) else [location]:
            yield name, partial(_add, selection, pod, pattern, lister)
    if spec.script and not spec.script.has_code and not pod.has_own_image:
        yield "script.command", partial(_add_programs, selection, pod, manifest.folder)
    for index in spec.internal_workers if spec.federated else ():
        assert spec.federated
        own = _Pod(spec.image, [*pod.templates, spec.federated.parties[index].template or {}])
        for location in spec.of_worker(index).inputs:
            yield f"federated.parties[{index}].data", partial(_require_in_pod, own, location)


def _inputs(spec: JobSpec, manifest: Manifest, hidden: list[str]) -> Iterator[tuple[str, str, Lister]]:
    """The name of each field that is set, its location, and what lists its files."""
    fields: dict[str, tuple[object, Lister]] = {
        **{
            f"data.{each}": (getattr(spec.data, each), listing.rows)
            for each in ("train", "validation", "test")
        },
        "train.initialModel": (spec.train and spec.train.initial_model, listing.model),
        "evaluate.model": (spec.evaluate and spec.evaluate.model, listing.model),
        "predict.model": (spec.predict and spec.predict.model, listing.model),
        "script.source": (spec.script and spec.script.source, partial(listing.code, hidden=hidden)),
    }
    metadata = manifest.job.metadata
    output = spec.output and filled_in(spec.output, metadata.name, metadata.namespace, "{uid}")
    channel = partial(listing.channel, output=output if output and is_plain(output) else None)
    for name, each in spec.script.channels.items() if spec.script else ():
        fields[f"script.channels.{name}"] = (each.uri, channel)
    return ((name, found, lister) for name, (found, lister) in fields.items() if isinstance(found, str))


@dataclass(frozen=True)
class _Pod:
    """What a manifest tells of the files in a worker's pod."""

    image: str | None
    templates: list[dict[str, object]]

    def mounts(self, pattern: str) -> bool:
        return is_mounted(pattern, self._containers)

    def may_have(self, pattern: str) -> bool:
        """Whether the pod may have a path, if only because of an image or a default of the chart's."""
        path = posixpath.normpath(pattern).removeprefix(f"{WORKING_FOLDER}/")
        if self.has_own_image or self.mounts(pattern) or f"{path}/".startswith(f"{_EXAMPLE_FOLDER}/"):
            return True
        folder = Path(WILDCARD.split(path)[0] + "_").parent
        unknown_here = folder.is_absolute() and not (folder.is_dir() or folder.is_relative_to(Path.home()))
        return unknown_here or (path.startswith("data/") and fnmatchcase(_EXAMPLE_FILE, path))

    @property
    def _containers(self) -> list[dict[str, object]]:
        return [each for template in self.templates for each in containers(template, "worker", "agent")]

    @property
    def has_own_image(self) -> bool:
        return bool(self.image) or any(each.get("image") for each in self._containers)


def _add(selection: Selection, pod: _Pod, pattern: str, lister: Lister) -> None:
    """Adds the files at a location. A volume's stay in use, even if this machine has the same path."""
    if not is_plain(pattern) or pod.mounts(pattern):
        return
    if files := lister(pattern):
        selection.add(files)
    elif not pod.may_have(pattern):
        raise FileNotFoundError(
            f"there is nothing to upload at {os.path.normpath(Disk(pattern).path)}: correct the path, "
            "or pass --no-upload if the pods have it"
        )


def _add_programs(selection: Selection, pod: _Pod, folder: Path) -> None:
    """Makes local programs the script's source, since `xgbjob run` would start them where they are."""
    script = selection.spec.script
    assert script
    files = listing.programs(script, folder)
    if files and not any(pod.mounts(file.location) for file in files):
        selection.add(files, under=PROGRAMS)
        selection.spec = selection.spec.replace(script=script.replace(source=PROGRAMS))


def _require_in_pod(pod: _Pod, location: str) -> None:
    for pattern in filter(is_plain, alternatives(location)):
        if not pod.may_have(pattern):
            raise OSError(
                f"{pattern} is not uploaded, since all parties' rows would then lie with the tracker: put it "
                "on the party's own claim or bucket, or set external: true and run `xgbjob party join`"
            )
