"""What a job may replace in its output folder."""

import json
import os
import random
from contextlib import suppress

import pytest

from tests.unit.worker.saves import Job, downloaded, gist, on_disk, parts
from xgbjob_worker.errors import JobError
from xgbjob_worker.storage import Folder

TRAINED = {"model/model.ubj", "schema.json", "report.json", "report.html", "_SUCCESS"}
GATE = [{"metric": "validation-rmse", "max": 0.1}]


def refusal(folder, act):
    """Its message. The folder is as it was."""
    before = downloaded(folder)
    with pytest.raises(JobError) as caught:
        act()
    assert caught.value.reason == "OutputExists"
    assert downloaded(folder) == before
    return str(caught.value)


@pytest.mark.parametrize(
    ("task", "name"),
    [
        *[("train", name) for name in (*sorted(TRAINED), "model", "schema.json/a")],
        *[("predict", name) for name in ("report.json", "_SUCCESS", "predictions", *parts(8)[::7])],
        *[("evaluate", name) for name in ("report.json", "report.html", "_SUCCESS")],
        *[("script", name) for name in ("report.json", "_SUCCESS", "model/model.ubj")],
    ],
)
def test_a_users_file_under_a_name_that_we_need_stops_the_job_before_round_1(tmp_path, task, name):
    Folder(str(tmp_path)).write(name, b"" if name == "_SUCCESS" else b'{"job": {"name": "a"}}')
    message = refusal(tmp_path, Job(task, tmp_path, "a", overwrite=True).start)
    assert f"{tmp_path}/{name.removesuffix('/a')} is in the way" in message


@pytest.mark.parametrize("name", ["best.yaml", "trials.parquet"])
def test_a_users_file_under_a_name_of_a_search_stops_it_before_trial_1(tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert f"{name} is in the way" in refusal(tmp_path, Job("train", tmp_path, "a", tune={"trials": 2}).start)
    Job("train", tmp_path, "a").run()


@pytest.mark.parametrize("gate", [None, GATE], ids=["a model", "the report of a missed gate"])
def test_the_same_job_in_another_namespace_replaces_nothing(tmp_path, gate):
    Job("train", tmp_path, "a", namespace="one", require=gate).run()
    for namespace in ("two", None):
        message = refusal(tmp_path, Job("train", tmp_path, "a", namespace=namespace).start)
        assert "the job a of the namespace one. Choose another output ({name}, {namespace} and" in message
    Job("train", tmp_path, "a", namespace="one").run()


def test_a_namespace_replaces_the_same_work_of_a_run_that_had_none(tmp_path):
    Job("train", tmp_path, "a").run()
    refusal(tmp_path, Job("train", tmp_path, "a", namespace="one", work="other").start)
    Job("train", tmp_path, "a", namespace="one").run()
    assert json.loads((tmp_path / "report.json").read_text())["job"]["namespace"] == "one"


def test_a_scripts_file_does_not_replace_a_users(tmp_path):
    (tmp_path / "scores.csv").write_text("mine")
    job = Job("script", tmp_path, "a", files=["scores.csv"], overwrite=True)
    assert "scores.csv is in the way" in refusal(tmp_path, job.run)
    assert on_disk(tmp_path) == {"scores.csv": b"mine"}


def test_a_file_that_the_user_has_changed_is_the_users(tmp_path):
    Job("script", tmp_path, "a", files=["model/model.ubj", "kept.csv", "stale.csv"]).run()
    for name in ("model/model.ubj", "kept.csv"):
        (tmp_path / name).write_text("mine")
    assert "model.ubj is in the way" in refusal(tmp_path, Job("train", tmp_path, "b", overwrite=True).start)
    (tmp_path / "model/model.ubj").unlink()
    Job("train", tmp_path, "b", overwrite=True).run()
    assert on_disk(tmp_path).keys() == TRAINED | {"kept.csv"}


@pytest.mark.parametrize("task", ["predict", "evaluate", "train"])
@pytest.mark.parametrize(
    "spelling", ["out/predictions", "link/predictions/*0.parquet", f"out/./{parts(1)[0]}"]
)
def test_a_job_never_replaces_its_own_input(tmp_path, task, spelling):
    Job("predict", tmp_path / "out", "a", files=parts(2)).run()
    (tmp_path / "link").symlink_to("out")
    job = Job(task, tmp_path / "out", "b", inputs=[f"{tmp_path}/{spelling}"], overwrite=True)
    assert "which its results would replace" in refusal(tmp_path / "out", job.start)


def test_earlier_results_in_the_inputs_folder_are_no_input(tmp_path):
    (tmp_path / "rows.csv").write_text("x\n1\n")
    for _ in range(2):
        job = Job("predict", tmp_path / "out", "a", files=parts(1), inputs=[tmp_path])
        job.start().stage().conclude(files=[{"location": f"{tmp_path}/rows.csv"}])
    assert job.output.published()["job"]["uid"] == job.assignment.uid


def test_an_input_that_only_the_workers_know_of_is_kept_too(tmp_path):
    Job("predict", tmp_path, "a", files=parts(2)).run()
    job = Job("predict", tmp_path, "b", inputs=["rows.csv", tmp_path / parts(2)[1]], overwrite=True).start()
    assert "part-000001.parquet, which its results would replace" in refusal(tmp_path, job.conclude)


def test_only_the_same_job_replaces_results_without_overwrite(tmp_path):
    Job("train", tmp_path, "a").run()
    assert "results of the job a. " in refusal(tmp_path, Job("train", tmp_path, "b", work="a").start)
    assert "other data or parameters" in refusal(tmp_path, Job("train", tmp_path, "a", work="b").start)
    longer = Job("train", tmp_path, "a", losses=[0.5, 0.4, 0.3]).run()
    assert on_disk(tmp_path)["model/model.ubj"] == longer.model


def test_a_folder_that_the_user_has_emptied_is_free(tmp_path):
    Job("train", tmp_path, "a").run()
    for name in TRAINED:
        (tmp_path / name).unlink()
    Job("train", tmp_path, "b").run()


LOSSES = [0.5, 0.4, 0.45, 0.39, 0.2, 0.3]


@pytest.mark.parametrize(
    ("train", "rounds"),
    [
        ({"rounds": 5}, "at most 5"),
        ({"earlyStopping": {"rounds": 1}}, "only 2"),
        ({"earlyStopping": {"rounds": 9, "metric": "rmse"}}, "only 5"),
        ({"rounds": 99, "earlyStopping": {"rounds": 2, "minDelta": 0.05}}, "only 2"),
    ],
)
def test_a_shorter_model_needs_overwrite_and_is_refused_before_round_1(tmp_path, train, rounds):
    Job("train", tmp_path, "a", losses=LOSSES).run()
    message = refusal(tmp_path, Job("train", tmp_path, "a", losses=LOSSES, train=train).start)
    assert "a model of 6 rounds" in message
    assert f"would have {rounds}." in message
    Job("train", tmp_path, "a", losses=LOSSES[:2], overwrite=True).run()


def test_a_model_that_only_turns_out_shorter_is_refused_at_the_end(tmp_path):
    Job("train", tmp_path, "a", losses=LOSSES).run()
    job = Job("train", tmp_path, "a", losses=[*LOSSES, 0.3], train={"earlyStopping": {"rounds": 2}}).start()
    assert "would have only 5." in refusal(tmp_path, lambda: job.conclude(bestRound=5))


def test_fewer_rounds_that_stop_early_at_the_same_one_may_replace_the_model(tmp_path):
    for rounds in (99, 5):
        train = {"rounds": rounds, "earlyStopping": {"rounds": 1}}
        Job("train", tmp_path, "a", losses=LOSSES[:3], train=train).start().conclude(bestRound=2)


@pytest.fixture
def scored(tmp_path):
    Job("train", tmp_path, "model").run()
    trained = on_disk(tmp_path)
    Job("predict", tmp_path, "p", files=parts(2)).run()
    Job("evaluate", tmp_path, "e").run()
    assert trained.items() < on_disk(tmp_path).items()
    return tmp_path


def test_scores_beside_a_model_replace_only_their_own_kind(scored):
    before = gist(on_disk(scored))
    assert (before["predict-report.json"], before["evaluate-report.html"]) == ("p", b"e")
    assert "results of the job p." in refusal(scored, Job("predict", scored, "q").start)
    job = Job("predict", scored, "q", files=parts(1), overwrite=True).run()
    del before[parts(2)[1]]
    assert gist(on_disk(scored)) == before | job.files | {
        "predict-report.json": "q",
        "predict-report.html": b"q",
    }


def test_scores_go_with_the_model_that_they_came_from(scored):
    names = on_disk(scored).keys()
    Job("train", scored, "model").run()
    assert on_disk(scored).keys() == names
    longer = {"losses": [0.5, 0.4, 0.3]}
    assert "job p, beside the model" in refusal(scored, Job("train", scored, "model", **longer).start)
    Job("train", scored, "model", overwrite=True, **longer).run()
    assert on_disk(scored).keys() == TRAINED


def test_scores_find_room_beside_a_model_of_the_users(tmp_path):
    mine = {"model/model.ubj": b"mine", "report.json": b"mine"}
    for name, content in mine.items():
        Folder(str(tmp_path)).write(name, content)
    Job("predict", tmp_path, "p", files=parts(1)).run()
    assert mine.items() < on_disk(tmp_path).items()


def test_predictions_of_a_model_that_was_replaced_meanwhile_are_refused(tmp_path):
    Job("train", tmp_path, "old").run()
    scoring = Job("predict", tmp_path, "p", files=parts(1)).start().stage()
    Job("train", tmp_path, "new", overwrite=True).run()
    assert "job new, which finished while this one ran" in refusal(tmp_path, scoring.conclude)


def test_scores_that_come_during_a_training_do_not_stop_it(tmp_path):
    Job("train", tmp_path, "old").run()
    training = Job("train", tmp_path, "new", overwrite=True).start()
    Job("evaluate", tmp_path, "e").run()
    training.conclude()
    assert on_disk(tmp_path).keys() == TRAINED


def test_a_successor_publishes_the_parts_that_an_earlier_tracker_was_given(tmp_path):
    job = Job("predict", tmp_path, "p", files=parts(2)).start().stage()
    for _ in ("before the commit", "after it"):
        job.start().conclude()
        assert job.files.items() < on_disk(tmp_path).items()


def test_what_an_interrupted_start_of_a_script_wrote_is_not_published(tmp_path):
    job = Job("script", tmp_path, "a", files=["scores.csv", ".hidden/a"]).start().stage()
    for name in ("scores.csv", "earlier.csv"):
        job.output.write(name, b"comes late")
    job.conclude()
    assert gist(on_disk(tmp_path)) == job.files | {"report.json": "a", "report.html": b"a", "_SUCCESS": b""}
    assert downloaded(tmp_path) == on_disk(tmp_path)


def test_held_out_predictions_are_those_of_the_last_generation_and_go_with_their_job(tmp_path):
    names, asked = [f"held-out/part-00000{number}.parquet" for number in range(3)], {"predictions": {}}
    job = Job("train", tmp_path, "a", files=names[:2], report=asked).start()
    for name in names:
        job.output.write(name, b"of three ranks")
    job.stage().conclude()
    assert downloaded(tmp_path) == (before := on_disk(tmp_path))
    assert {name: content for name, content in before.items() if name in names} == job.files

    Job("train", tmp_path, "weak", files=names, report=asked, require=GATE, overwrite=True).run()
    assert {name: content for name, content in on_disk(tmp_path).items() if "rejected/" not in name} == before
    Job("train", tmp_path, "b", overwrite=True).run()
    assert not on_disk(tmp_path).keys() & names

    Folder(str(tmp_path)).write(names[2], b"mine")
    message = refusal(tmp_path, Job("train", tmp_path, "c", report=asked, overwrite=True).start)
    assert f"{names[2]} is in the way" in message


def test_a_missed_gate_leaves_a_report_that_blocks_nothing_and_harms_nothing(tmp_path):
    assert Job("train", tmp_path, "weak", require=GATE).start().conclude().output == str(tmp_path)
    assert on_disk(tmp_path).keys() == {"report.json", "report.html"}
    Job("train", tmp_path, "good").run()
    before, job = on_disk(tmp_path), Job("evaluate", tmp_path, "check", require=GATE)
    folder = f"rejected/{job.assignment.uid}"
    assert job.start().conclude().output == f"{tmp_path}/{folder}"
    after = on_disk(tmp_path)
    assert json.loads(after.pop(f"{folder}/report.json"))["failure"]["reason"] == "QualityGate"
    assert after == before | {f"{folder}/report.html": after[f"{folder}/report.html"]}


@pytest.mark.parametrize("seed", range(20))
def test_no_run_of_jobs_loses_a_users_file_or_leaves_one_that_no_report_lists(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    dice, mine = random.Random(seed), {}
    names = ["a.csv", "b/c.csv", "model/m", "model/model.ubj", "schema.json", *parts(3)]
    for _ in range(15):
        if dice.random() < 0.15:
            Folder(str(tmp_path)).write(name := dice.choice(names), b"mine")
            mine[name] = b"mine"
        task = dice.choice(["train", "predict", "evaluate", "script"])
        files = {"predict": parts(dice.randint(1, 3)), "script": dice.sample(names, 2)}.get(task, ())
        job = Job(task, tmp_path, dice.choice("ab"), files=files, overwrite=dice.random() < 0.7)
        with suppress(JobError):
            job.run()
            assert job.files.items() <= on_disk(tmp_path).items()
        stored = on_disk(tmp_path)
        reports = {name: json.loads(stored[name]) for name in stored if name.endswith("report.json")}
        listed = {name for report in reports.values() for name in report["outputs"]}
        assert mine.items() <= stored.items()
        assert stored.keys() - {"_SUCCESS"} == mine.keys() | reports.keys() | listed
