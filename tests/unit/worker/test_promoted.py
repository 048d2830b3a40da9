"""The pointer in `promote.to`, the verdict, and `xgbjob promote`."""

import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from xgbjob.cli import main
from xgbjob.uploads import listing
from xgbjob_api.claims import Holds
from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import Report
from xgbjob_api.spec import JobSpec
from xgbjob_worker import inspection, promote
from xgbjob_worker.data.read import data_files
from xgbjob_worker.errors import JobError
from xgbjob_worker.output import completion, verdict
from xgbjob_worker.output.commit import digest
from xgbjob_worker.output.promoted import Pointer, PromotedModels, current_model, new_model_folder
from xgbjob_worker.output.promotion import Promoter
from xgbjob_worker.output.timeline import Timeline
from xgbjob_worker.output.writer import OutputWriter
from xgbjob_worker.protocol import Champion, Comparison, TaskResult
from xgbjob_worker.storage import Folder


def add(models, number, job):
    content, folder = job.encode(), new_model_folder(number, job, job)
    pointer = Pointer(number=number, model=folder, sha256=digest(content), job=job, uid=job)
    return models.add(pointer, [("model/model.ubj", content), ("schema.json", b"{}")])


def race(folder, writers=4, rounds=3):
    """Has writers that saw the same value move the pointer. One must win each time, and leave no orphan."""
    models, start = PromotedModels(folder), threading.Barrier(writers, timeout=60)

    def write(number, job):
        start.wait()
        return add(models, number, job)

    for number in range(1, rounds + 1):
        jobs = [f"job-{number}-{writer}" for writer in range(writers)]
        with ThreadPoolExecutor(writers) as threads:
            won = list(threads.map(write, [number] * writers, jobs))
        assert won.count(True) == 1
        current = models.current()
        assert (current.number, current.job) == (number, jobs[won.index(True)])
        assert (folder / current.model).read("model/model.ubj") == current.job.encode()
        assert folder.read("current.json") == current.encode()
    kept = {f"models/{name.partition('/')[0]}" for name in (folder / "models").walk()}
    assert kept == {each.model for each in models.history()}


@pytest.fixture
def models(tmp_path):
    two = PromotedModels(Folder(str(tmp_path / "to")))
    assert add(two, 1, "first")
    assert add(two, 2, "second")
    return two


def test_of_writers_that_race_one_moves_the_pointer(tmp_path):
    race(Folder(str(tmp_path)))


def test_readers_look_past_a_stale_copy_and_never_see_an_orphan(models):
    to, second = models.folder, models.current()
    orphan = to / new_model_folder(3, "dead", "dead")
    orphan.write("model/model.ubj", b"half")
    for copy in (models.get(1).encode(), b"{"):
        to.write("current.json", copy)
        assert current_model(to.uri) == second.model
    to.delete("promotions/000001.json")
    assert models.history() == [second]
    assert not add(models, 2, "late")
    assert to.read("current.json") == second.encode()
    assert add(models, 3, "third")
    assert orphan.walk() == []

    to.write("promotions/000004.json", b"{")
    with pytest.raises(OSError, match=r"000004\.json is damaged"):
        models.current()


def test_inputs_skip_promoted_models_and_an_upload_takes_the_current_one(models, tmp_path):
    (tmp_path / "to/models/rows.csv").write_text("a\n1\n")
    assert [file.location for file in data_files(str(tmp_path))[0]] == [str(tmp_path / "to/models/rows.csv")]
    to, folder = models.folder.uri, models.current().model
    assert {file.location.removeprefix(f"{to}/") for file in listing.model(to)} == {
        "promotions/000002.json",
        f"{folder}/model/model.ubj",
        f"{folder}/schema.json",
    }


def test_a_claim_with_promoted_models_is_not_empty(models, tmp_path, monkeypatch):
    monkeypatch.setenv("XGBJOB_CLAIM_MOUNTS", str(tmp_path))
    assert inspection.inspect("to").holds is Holds.FILES


def test_the_command_puts_an_earlier_model_back(models):
    done = CliRunner().invoke(main, ["promote", models.folder.uri, "1"])
    assert done.exit_code == 0, done.output
    assert [line.split()[0] for line in done.output.splitlines()] == ["NUMBER", "1", "2", "3"]
    assert "puts 1 back" in done.output.splitlines()[-1]
    assert current_model(models.folder.uri) == models.get(1).model

    (models.folder / models.get(2).model).write("model/model.ubj", b"other")
    for number, words in ((2, "no longer the model"), (9, "has no promotion 9")):
        with pytest.raises(OSError, match=words):
            promote.restore(models, number)
    assert models.current().number == 3


def test_putting_back_does_not_undo_a_promotion_that_came_in_between(models, monkeypatch):
    create = Folder.create

    def overtaken(folder, name, data):
        monkeypatch.setattr(Folder, "create", create)
        add(models, 3, "third")
        return create(folder, name, data)

    monkeypatch.setattr(Folder, "create", overtaken)
    with pytest.raises(OSError, match="promoted just now"):
        promote.restore(models, 1)
    assert (models.folder / models.current().model).read("model/model.ubj") == b"third"


@pytest.mark.parametrize(
    ("metric", "ours", "theirs", "gain", "expected"),
    [
        ("auc", 0.7, None, 0.1, "Promoted"),
        ("auc", 0.669, 0.804, 0, "Kept"),
        ("rmse", 0.669, 0.804, 0, "Promoted"),
        ("ndcg@5-", 0.9, 0.8, 0, "Promoted"),
        ("auc", 0.8 + 1e-13, 0.8, 0, "Kept"),
        ("auc", 0.8005, 0.8, 0.001, "Kept"),
        ("error", 0.2, 0.3, 0.1, "Promoted"),
        ("auc", math.nan, None, 0, "Incomparable"),
        ("rmse", math.inf, 1.0, 0, "Incomparable"),
        ("rmse", 5.0, math.nan, 0, "Promoted"),
    ],
)
def test_the_verdict(metric, ours, theirs, gain, expected):
    scores = Comparison(
        metric=f"test-{metric}", challenger_score=ours, champion_score=theirs, champion=Champion()
    )
    assert verdict.judge(scores, gain)[0] == expected


def promoter(tmp_path, to, output="out"):
    spec = {"data": {"train": "rows"}, "train": {"rounds": 1}, "output": f"{tmp_path}/{output}"}
    spec = JobSpec.model_validate(spec | {"promote": {"to": f"{tmp_path}/{to}"}})
    return Promoter(Assignment(name="job", uid="uid", spec=spec, home=str(tmp_path / "home")))


def test_to_is_checked_before_training(tmp_path):
    (tmp_path / "file").touch()
    Folder(str(tmp_path)).write("old/report.json", b"{}")
    for to, output, words in [
        ("{name}", "job/", "overlaps the output"),
        ("out/current", "out", "overlaps the output"),
        ("to", "to/models/x", "overlaps the output"),
        ("old", "out", "is a job's output"),
        ("file/to", "out", "cannot write"),
    ]:
        with pytest.raises(JobError, match=words):
            promoter(tmp_path, to, output).check()
    promoter(tmp_path, "to", "to/{name}").check()


def test_a_damaged_champion_is_not_handed_out_and_a_generation_keeps_its_own(models, tmp_path):
    tracker = promoter(tmp_path, "to")
    assert Champion.unpack(tracker.champion(1))[1:] == (b"{}", b"second")
    (models.folder / models.current().model).write("model/model.ubj", b"other")
    assert Champion.unpack(tracker.champion(1))[2] == b"second"
    assert "is not the file that was promoted" in Champion.unpack(tracker.champion(2))[0].problem
    served = tracker.champion(3)
    assert add(models, 3, "third")
    tracker.champion(2)
    assert tracker.champion(3) == served


def test_a_job_that_misses_its_gate_promotes_nothing(tmp_path):
    spec = {
        "data": {"train": "rows"},
        "train": {"rounds": 1},
        "require": [{"metric": "test-auc", "min": 0.9}],
    }
    spec = JobSpec.model_validate(spec | {"promote": {"to": str(tmp_path / "to")}})
    job = Assignment(name="job", uid="uid", spec=spec, home=str(tmp_path / "home"))
    scores = Comparison(metric="test-auc", challenger_score=0.8, champion=Champion())
    result = TaskResult(metrics={"test-auc": 0.8}, comparison=scores, details={"files": []})
    output = OutputWriter(Folder(str(tmp_path / "out")), job, "fingerprint")
    final = completion.conclude(job, output, Report(), Timeline(), [result], b"model", b"", Promoter(job))
    assert (final.failure.reason, final.promotion) == ("QualityGate", None)
    assert not (tmp_path / "to").exists()


def test_a_winner_that_cannot_be_stored_is_still_published(tmp_path):
    Folder(str(tmp_path)).write("to/models", b"in the way")
    files, published = {"report.json": json.dumps({"outputs": {"a": digest(b"a")}}).encode(), "a": b"a"}, []

    def publish(promotion, before_commit):
        if before_commit:
            before_commit(files.__getitem__)
        published.append(promotion)

    scores = Comparison(metric="test-auc", challenger_score=0.8, champion=Champion())
    promotion = promoter(tmp_path, "to").conclude(scores, "sha", publish)
    assert (published, promotion.verdict, promotion.model) == ([promotion], "Unwritable", None)
    assert current_model(str(tmp_path / "to")) == ""
