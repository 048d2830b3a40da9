"""Made-up results saved by the tracker's real code, what readers get, and faults at any storage call."""

import contextlib
import io
import json
import os
import tarfile
import uuid
from pathlib import Path

import pytest

from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import RankReport, Report
from xgbjob_api.spec import JobSpec
from xgbjob_worker.export import export
from xgbjob_worker.output import completion
from xgbjob_worker.output.commit import digest
from xgbjob_worker.output.timeline import Timeline
from xgbjob_worker.output.writer import OutputWriter
from xgbjob_worker.protocol import TaskResult
from xgbjob_worker.storage import Folder
from xgbjob_worker.storage.disk import Disk

DISK_WRITES = [(os, name) for name in ("mkdir", "fsync", "link", "replace", "unlink", "rmdir")]
DISK_WRITES += [(Disk, name) for name in ("write", "create")]
DISK_READS = [(Disk, name) for name in ("read", "stat", "children")]


class Job:
    """Its results differ with its `work`, which stands for its data and parameters."""

    def __init__(self, task, folder, name, *, work=None, files=(), losses=(0.5, 0.4), inputs=(), **spec):
        namespace = spec.pop("namespace", None)
        self.folder, self.work = Folder(str(folder)), work or name
        self.files = {file: f"{file} of {self.work}".encode() for file in files}
        self.inputs, self.losses = [str(each) for each in inputs], list(losses)
        data = {"train" if task == "train" else "test": (self.inputs or ["rows.csv"])[0]}
        sections = {
            "train": {"data": data | {"label": "y", "validation": "v.csv"}, "train": {"rounds": len(losses)}},
            "predict": {"data": data, "predict": {"model": "model.ubj"}},
            "evaluate": {"data": data, "evaluate": {"model": "model.ubj"}},
            "script": {"script": {"command": ["true"]}},
        }[task]
        if task == "train":
            sections["train"] |= spec.pop("train", {})
        spec = JobSpec.model_validate(sections | {"output": self.folder.uri} | spec)
        self.assignment = Assignment(
            name=name, namespace=namespace, uid=str(uuid.uuid4()), spec=spec, home=""
        )
        self.model = f"model of {self.work}, {len(losses)} rounds".encode() if task == "train" else None
        self.found = self.signature = None

    def start(self, former=None):
        """What each of its trackers does before round 1."""
        self.found = OutputWriter(self.folder, self.assignment, None).claim(self.found)
        self.output = OutputWriter(self.folder, self.assignment, self.work, former=former)
        self.output.claim(self.found)
        return self

    def stage(self):
        for name, content in self.files.items():
            self.output.write(name, content)
        return self

    def conclude(self, logs=b"", **details):
        spec = self.assignment.spec
        history = {"history": {"validation-rmse": self.losses}} if spec.train else {}
        outcome = TaskResult(
            metrics={"validation-rmse": self.losses[-1]},
            parts=list(self.files) if spec.predict else [],
            written={name: digest(content) for name, content in self.files.items() if not spec.predict},
            data_schema={"of": self.work} if spec.train else None,
            signature=self.signature,
            details={"files": [{"location": each} for each in self.inputs]} | history | details,
        )
        report = Report(ranks=[RankReport(rank=0, index=0, attempt=0, pid=1)])
        return completion.conclude(
            self.assignment, self.output, report, Timeline(), [outcome], self.model, logs
        )

    def run(self):
        self.start().stage().conclude()
        return self

    def succeed(self):
        """What the next tracker does."""
        complete = completion.find_committed(self.assignment)
        return complete() if complete else self.start().stage().conclude()


def parts(count):
    return [f"predictions/part-{number:06d}.parquet" for number in range(count)]


def downloaded(folder):
    """What `xgbjob download` is sent."""
    export(Folder(str(folder)), [], stream := io.BytesIO())
    stream.seek(0)
    with tarfile.open(fileobj=stream) as archive:
        return {entry.name: archive.extractfile(entry).read() for entry in archive}


def on_disk(folder):
    """Hidden files and empty folders too."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file() or not any(path.iterdir()))
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in paths}


def gist(files):
    """The files, with each report reduced to its job's name, since reports also hold times and UIDs."""

    def reduced(name, content):
        if name.endswith("report.json"):
            return json.loads(content)["job"]["name"]
        return (
            content.partition(b"<title>")[2].partition(b"<")[0] if name.endswith("report.html") else content
        )

    return {name: reduced(name, content) for name, content in files.items()}


class Killed(BaseException):
    pass


class Fault:
    """Does `act` just before the `step`th of the `calls`. After a kill, every later call fails too."""

    def __init__(self, calls, step, act):
        self.calls, self.left, self.act = calls, step, act
        self.struck = self.dead = False

    @contextlib.contextmanager
    def armed(self):
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
            for owner, name in self.calls:
                patch.setattr(owner, name, self._before(getattr(owner, name)))
            yield

    def _before(self, call):
        def stepped(*arguments, **options):
            self.left -= 1
            if self.dead:
                raise Killed
            if self.left < 0 and not self.struck:
                self.struck = True
                try:
                    self.act()
                except Killed:
                    self.dead = True
                    raise
            return call(*arguments, **options)

        return stepped


def kill():
    raise Killed
