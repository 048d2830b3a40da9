"""A real tracker takes an upload, and real workers, in a folder that has none of the files, read it."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime import jobs
from tests.runtime.jobs import eventually, run
from xgbjob import manifest, uploads
from xgbjob_api.protocol.launch import Assignment, TrackerLaunch, WorkerLaunch
from xgbjob_api.protocol.report import SYNC_PATH, Directive, Report, Stage, WorkerState
from xgbjob_worker.http import Client, listen
from xgbjob_worker.storage.uploaded import INDEX, PART_BYTES

HOST = "127.0.0.1"
TRACKER = (
    "import os, socket, sys; from xgbjob_worker.commands.tracker import TrackerLaunch, run;"
    "run(TrackerLaunch.from_environment(os.environ), socket.socket(fileno=int(sys.argv[1])))"
)


class Pods(contextlib.ExitStack):
    """The processes of the job in `local/job.yaml`, started as the operator starts pods."""

    def __init__(self, local, folder, uid="uid"):
        super().__init__()
        selection = uploads.select(manifest.load(local / "job.yaml"))
        self.bundle, self.folder = uploads.Bundle(selection), folder
        self.spec = selection.spec.replace(upload=self.bundle.upload).on_cluster()
        job = Assignment(name="test", uid=uid, spec=self.spec, home=str(folder / "home"))
        self.stored = Path(job.folder, ".uploads")
        folder.mkdir(exist_ok=True)
        (folder / "assignment").write_text(job.encode())
        (folder / "token").write_text("token")
        self.listener = self.enter_context(listen(HOST, 0))
        self.port = self.listener.getsockname()[1]
        self.tracker = None
        self.launch = TrackerLaunch(
            token_file="token", assignment_file="assignment", host=HOST, port=self.port
        )

    def start(self, launch, *arguments, **options):
        env = os.environ | launch.environment()
        process = subprocess.Popen([sys.executable, *arguments], cwd=self.folder, env=env, **options)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def start_tracker(self, attempt=0):
        if self.tracker:
            self.tracker.kill()
            self.tracker.wait()
        descriptor = self.listener.fileno()
        launch = self.launch.replace(attempt=attempt)
        self.tracker = self.start(launch, "-c", TRACKER, str(descriptor), pass_fds=[descriptor])

    def send(self, parts):
        """The parts still missing after each of these, and the receiver's error."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        receiver = self.start(self.launch, "-m", "xgbjob_worker.receive", **pipes)
        stream = b"".join(f"{name} {len(content)}\n".encode() + content for name, content in parts)
        answers, error = receiver.communicate(stream)
        return [line.split() for line in answers.decode().splitlines()], error.decode()

    def parts(self, *names):
        return [(INDEX, self.bundle.index), *((name, self.bundle.part(name)) for name in names)]

    def report(self):
        workers = [WorkerState(attempt=0, state="Starting")] * self.spec.workers
        directive = Directive(worker_states=workers, stall_timeout_seconds=60).model_dump_json().encode()
        with contextlib.closing(Client(f"http://{HOST}:{self.port}", "token")) as client:
            return Report.model_validate_json(client.post(SYNC_PATH, directive).body)

    def finish(self):
        for index in range(self.spec.workers):
            scratch, url = str(self.folder / f"scratch-{index}"), f"http://{HOST}:{self.port}"
            launch = WorkerLaunch(token_file="token", tracker_url=url, index=index, scratch=scratch)
            self.start(launch, "-m", "xgbjob_worker.commands.worker")
        eventually(lambda: self.report().stage in (Stage.SUCCEEDED, Stage.FAILED))
        return self.report()


@pytest.fixture
def local(tmp_path):
    """A folder with rows in Hive partitions, which are more than one part of an upload."""
    rows = 5000
    for day in (1, 2):
        (folder := tmp_path / f"local/rows/day={day}").mkdir(parents=True)
        lines = (f"{n % 17},{n % 17 * day},{'x' * (PART_BYTES * 2 // 3 // rows)}\n" for n in range(rows))
        (folder / "a.csv").write_text("x,y,padding\n" + "".join(lines))
    return tmp_path / "local"


def test_an_upload_survives_its_tracker_and_gives_the_model_of_a_local_run(local, tmp_path):
    spec = {"workers": 2, "data": {"train": "rows", "label": "y", "drop": ["padding"]}}
    run(spec | {"train": {"rounds": 2}, "output": "first"}, local).succeeded()
    spec |= {"train": {"rounds": 3, "initialModel": "first"}, "output": "second"}
    expected = run(spec, local).succeeded().model_path.read_bytes()

    with Pods(local, tmp_path / "cluster") as pods:
        (earlier := pods.stored / "earlier-job").mkdir(parents=True)
        (earlier / "part-00000").write_text("left over")
        pods.start_tracker()
        answers, error = pods.send([*pods.parts("part-00000"), ("part-00001", b"damaged")])
        assert answers == [["part-00000", "part-00001"], ["part-00001"]]
        assert "refused part-00001" in error
        assert not earlier.exists()

        pods.start_tracker(attempt=1)
        assert pods.report().awaits_upload
        assert pods.send(pods.parts("part-00001")) == ([["part-00001"], []], "")
        pods.start_tracker(attempt=2)
        assert not pods.report().awaits_upload
        report = pods.finish()
        assert report.failure is None
        assert Path(report.model.uri).read_bytes() == expected
        assert not pods.stored.exists()


def test_a_script_gets_its_programs_and_channels_and_a_failure_keeps_the_upload(tmp_path):
    (local := tmp_path / "local").mkdir()
    (local / "word.txt").write_text("from the channel")
    (local / "words.py").write_text(
        "import os; WORD = open(os.environ['XGBJOB_CHANNEL_IN'] + '/word.txt').read()"
    )
    (local / "main.py").write_text("import words; raise SystemExit(words.WORD)")
    script = {"command": [sys.executable, "main.py"], "channels": {"in": {"uri": "word.txt"}}}
    (local / "job.yaml").write_text(json.dumps(jobs.manifest({"script": script})))
    with Pods(local, tmp_path / "cluster") as pods:
        pods.start_tracker()
        pods.send(pods.parts("part-00000"))
        assert "from the channel" in pods.finish().failure.message
        assert sorted(path.name for path in (pods.stored / "uid").iterdir()) == [INDEX, "part-00000"]
