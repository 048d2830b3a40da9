"""A final save meets a kill, a full disk, a reader or a rival at each of its storage calls."""

import errno
import itertools
import os
import shutil

import pytest

from tests.unit.worker.saves import (
    DISK_READS,
    DISK_WRITES,
    Fault,
    Job,
    downloaded,
    gist,
    kill,
    on_disk,
    parts,
)
from xgbjob_api.protocol.report import Stage
from xgbjob_worker.errors import JobError
from xgbjob_worker.export import REPLACED
from xgbjob_worker.output.published import model_and_schema, own_files
from xgbjob_worker.storage import Folder

MINE = {"notes.txt": b"mine", "predictions/mine.csv": b"mine"}
SCORED = [("train", "old", ()), ("predict", "scores", parts(2))]
CASES = {
    "a first model": ([], ("train", ())),
    "a model over one with predictions": (SCORED, ("train", ())),
    "fewer predictions": ([("predict", "old", parts(3))], ("predict", parts(2))),
    "predictions beside a model": (SCORED, ("predict", parts(3))),
    "a script's files": ([("script", "old", ["a", "b/c", "d"])], ("script", ["a/e", "b", "d", "model/m"])),
}


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


class Overwriting:
    """Folders that hold the old results, and what they hold after the new job."""

    def __init__(self, root, case):
        self.root, (earlier, (self.task, self.files)) = root, CASES[case]
        for name, content in MINE.items():
            Folder(str(root / "old")).write(name, content)
        for task, name, files in earlier:
            Job(task, root / "old", name, files=files).run()
        self.old = downloaded(root / "old")
        self.new = gist(on_disk(self.job().run().folder.uri))

    def job(self, name="new"):
        shutil.rmtree(folder := self.root / "out", ignore_errors=True)
        shutil.copytree(self.root / "old", folder)
        return self.another(name)

    def another(self, name):
        return Job(self.task, self.root / "out", name, files=self.files, overwrite=True)

    def read(self):
        """Which of the two all readers get."""
        folder = Folder(str(self.root / "out"))
        files = downloaded(folder.uri)
        assert files == self.old or gist(files) == self.new
        model = (files["model/model.ubj"], files["schema.json"]) if "schema.json" in files else None
        assert model_and_schema(folder) == model
        stored = {name: content for name, content in on_disk(folder.uri).items() if content is not False}
        assert {name for name in stored.keys() - own_files(folder) if name[-4:] != ".tmp"} == MINE.keys()
        if "_SUCCESS" in stored:  # Which tells other programs that the plain files are whole.
            plain = {name: content for name, content in stored.items() if name[0] != "." and "/." not in name}
            assert plain == self.old or gist(plain) == self.new
        return "old" if files == self.old else "new"


@pytest.fixture(params=CASES)
def overwriting(request, tmp_path):
    return Overwriting(tmp_path, request.param)


def test_a_kill_leaves_one_whole_result_and_a_successor_completes_the_new_one(overwriting):
    seen = []
    for step in itertools.count():
        job, fault = overwriting.job(), Fault(DISK_WRITES, step, kill)
        with fault.armed():
            job.run()
        seen.append(overwriting.read())
        assert job.succeed().stage is Stage.SUCCEEDED
        assert gist(on_disk(job.folder.uri)) == overwriting.new
        if not fault.struck:
            break
    assert [which for which, _ in itertools.groupby(seen)] == ["old", "new"]


def test_a_job_that_died_at_any_step_does_not_block_the_folder(tmp_path):
    overwriting = Overwriting(tmp_path, "fewer predictions")
    for step in itertools.count():
        job, fault = overwriting.job("dead"), Fault(DISK_WRITES, step, kill)
        with fault.armed():
            job.run()
        overwriting.another("new").run()
        assert gist(on_disk(job.folder.uri)) == overwriting.new
        if not fault.struck:
            break


def full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_job_that_fails_on_a_full_disk_leaves_the_old_result_and_nothing_else(overwriting):
    endings = set()
    for step in itertools.count():
        job, fault = overwriting.job().start(), Fault(DISK_WRITES, step, full)
        try:
            with fault.armed():
                job.stage().conclude()
        except JobError as error:
            endings.add(error.reason)
            job.output.abandon()
            assert overwriting.read() == "old"
            assert not [name for name in on_disk(job.folder.uri) if name.startswith(".xgbjob")]
        except ConnectionError:
            endings.add("the tracker is replaced")
            assert overwriting.read() == "new"
            assert job.succeed().stage is Stage.SUCCEEDED
            assert gist(on_disk(job.folder.uri)) == overwriting.new
        else:
            assert overwriting.read() == "new"
        if not fault.struck:
            break
    assert endings == {"OutputUnwritable", "the tracker is replaced"}


@pytest.mark.parametrize("moved", [2, 99])
def test_a_reader_that_a_save_overtakes_gets_one_whole_result(tmp_path, moved):
    overwriting = Overwriting(tmp_path, "a model over one with predictions")
    pairs = [(each["model/model.ubj"], each["schema.json"]) for each in (overwriting.old, overwriting.new)]

    def save():
        with Fault([(Folder, "move")], moved, kill).armed():
            job.conclude()

    for step in itertools.count():
        job, fault = overwriting.job().start(), Fault(DISK_READS, step, save)
        with fault.armed():
            assert model_and_schema(job.folder) in pairs
        if not fault.struck:
            break
    refusals = []
    for step in itertools.count():
        job, fault = overwriting.job().start(), Fault(DISK_READS, step, save)
        try:
            with fault.armed():
                files = downloaded(job.folder.uri)
        except OSError as error:
            refusals.append(str(error))
        else:
            assert files == overwriting.old or gist(files) == overwriting.new
        if not fault.struck:
            break
    assert {refusal.partition(": ")[2] for refusal in refusals} == {REPLACED}


@pytest.mark.parametrize(("task", "overwrite"), [("predict", False), ("predict", True), ("train", True)])
def test_of_two_jobs_at_once_one_is_refused(tmp_path, task, overwrite):
    def job(folder, name, count):
        return Job(task, folder, name, files=parts(count * (task == "predict")), overwrite=overwrite)

    def attempt(rival):
        try:
            rival.stage().conclude()
        except JobError as error:
            rival.output.abandon()
            endings[rival.assignment.name] = error.reason

    alone = {name: job(tmp_path / name, name, count).run() for name, count in (("a", 2), ("b", 1))}
    losers = set()
    for step in itertools.count():
        shutil.rmtree(folder := tmp_path / "out", ignore_errors=True)
        if overwrite:
            job(folder, "old", 3).run()
        a, b, endings = job(folder, "a", 2).start(), job(folder, "b", 1).start(), {}
        fault = Fault([*DISK_WRITES, (Folder, "read")], step, lambda b=b: attempt(b))
        with fault.armed():
            attempt(a)
        if not fault.struck:
            break
        [(loser, reason)] = endings.items()
        assert reason == "OutputExists"
        assert gist(on_disk(folder)) == gist(on_disk(alone["b" if loser == "a" else "a"].folder.uri))
        losers.add(loser)
    assert losers == {"a", "b"}


def test_a_predict_and_an_evaluate_at_once_both_find_room_beside_the_model(tmp_path):
    Job("train", tmp_path / "model", "model").run()
    for step in itertools.count():
        shutil.rmtree(folder := tmp_path / "out", ignore_errors=True)
        shutil.copytree(tmp_path / "model", folder)
        a, b = Job("predict", folder, "a", files=parts(1)).start(), Job("evaluate", folder, "b").start()
        fault = Fault(DISK_WRITES, step, b.conclude)
        with fault.armed():
            a.stage().conclude()
        if not fault.struck:
            break
        files = gist(on_disk(folder))
        assert [files[f"{name}report.json"] for name in ("", "predict-", "evaluate-")] == ["model", "a", "b"]
        assert len(files) == 10


def cut_short(job):
    """Kills it when it has committed, and has put one file in place."""
    with Fault([(Folder, "move")], 1, kill).armed():
        job.run()


def test_a_file_put_in_the_way_of_an_unfinished_save_is_kept(tmp_path):
    cut_short(job := Job("train", tmp_path, "dead"))
    (tmp_path / "schema.json").write_text("mine")
    with pytest.raises(JobError, match=r"schema\.json is in the way"):
        Job("train", tmp_path, "next", overwrite=True).start()
    assert "stored whole" in job.succeed().failure.message
    assert (tmp_path / "schema.json").read_text() == "mine"


def test_a_job_made_again_after_its_commit_does_not_add_its_rounds_unasked(tmp_path):
    def continuing():
        return Job("train", tmp_path, "more", train={"initialModel": f"{tmp_path}/"}, overwrite=True)

    Job("train", tmp_path, "first").run()
    cut_short(dead := continuing())
    with pytest.raises(JobError, match="had already continued the model"):
        continuing().start()
    assert on_disk(tmp_path)["model/model.ubj"] == dead.model
    continuing().run()


def test_a_copy_made_in_mid_save_is_not_read_as_a_model(tmp_path):
    Job("train", tmp_path / "out", "old").run()
    with Fault([(Folder, "move")], 2, kill).armed():
        Job("train", tmp_path / "out", "new", overwrite=True).run()
    shutil.copytree(tmp_path / "out", tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    with pytest.raises(OSError, match="the job new has not finished saving"):
        model_and_schema(Folder(f"{tmp_path}/copy"))


def test_a_full_disk_is_cleared_of_what_dead_jobs_staged(tmp_path):
    dead, _ = (Job("predict", tmp_path, name, files=parts(1)).start().stage() for name in ("dead", "live"))
    for path in tmp_path.glob(f"*{dead.assignment.uid}/.*"):
        os.utime(path, (0, 0))
    job = Job("predict", tmp_path, "next", files=parts(1)).start()
    with pytest.raises(JobError, match="no space left"), Fault([(os, "fsync")], 0, full).armed():
        job.stage()
    assert list(filter(None, on_disk(tmp_path).values())) == [b"predictions/part-000000.parquet of live"]


@pytest.mark.parametrize(("call", "code"), [("link", errno.EPERM), ("replace", errno.EXDEV)])
def test_a_volume_with_no_hard_links_or_with_another_mounted_in_it(tmp_path, monkeypatch, call, code):
    plain = getattr(os, call)

    def refusing(source, target):
        if call == "link" or source.parent != target.parent:
            raise OSError(code, os.strerror(code))
        plain(source, target)

    expected = gist(on_disk(Job("train", tmp_path / "plain", "a").run().folder.uri))
    monkeypatch.setattr(os, call, refusing)
    Job("train", tmp_path / "out", "a").run()
    assert gist(on_disk(tmp_path / "out")) == expected
