"""Outputs of release 0.1.0, whose reports list no files, are read and replaced."""

import json
import os
import shutil

import pytest

from tests.unit.worker.saves import Job, on_disk, parts
from tests.unit.worker.test_output import TRAINED, refusal
from tests.unit.worker.test_published import RELEASED
from xgbjob_worker.output.published import model_and_schema
from xgbjob_worker.storage import Folder


@pytest.fixture
def trained(tmp_path):
    return shutil.copytree(RELEASED / "trained", tmp_path / "trained")


@pytest.fixture
def predicted(tmp_path):
    return shutil.copytree(RELEASED / "predicted", tmp_path / "predicted")


REPORT = json.loads((RELEASED / "trained/report.json").read_text())
FORMER = REPORT["job"]["fingerprint"]


def test_the_job_that_made_a_model_is_known_by_its_former_fingerprint(trained):
    shorter, longer = (Job("train", trained, "trained", losses=[0.5] * rounds) for rounds in (3, 5))
    assert "other data or parameters" in refusal(trained, longer.start)
    assert "a model of 4 rounds" in refusal(trained, lambda: shorter.start(FORMER))
    longer.start(FORMER).conclude(rows=REPORT["rows"])
    assert on_disk(trained)["model/model.ubj"] == longer.model


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_job_that_disowns_that_fingerprint_needs_overwrite(trained, overwrite):
    job = Job("train", trained, "trained", losses=[0.5] * 4, overwrite=overwrite).start(FORMER)
    if overwrite:
        job.output.disown_former()
        assert job.conclude().model.uri == str(trained / "model/model.ubj")
    else:
        assert "other data or parameters" in refusal(trained, job.output.disown_former)


@pytest.mark.parametrize("other", [{"rows": {"train": 159}}, {"history": {"train-mlogloss": [0.87] * 4}}])
def test_with_no_checkpoints_the_report_shows_that_the_rows_were_others(trained, other):
    job = Job("train", trained, "trained", losses=[0.5] * 4).start(FORMER)
    same = {key: REPORT[key] for key in ("rows", "history", "workers", "versions")}
    assert "other data or parameters" in refusal(trained, lambda: job.conclude(**same | other))
    job.conclude(**same)
    assert on_disk(trained)["model/model.ubj"] == job.model


def test_overwrite_replaces_a_model_and_keeps_the_users_files(trained):
    (trained / "model/card.md").write_text("mine")
    assert "results of the job trained" in refusal(trained, Job("train", trained, "b").start)
    job = Job("train", trained, "b", overwrite=True).run()
    assert on_disk(trained).keys() == TRAINED | {"model/card.md"}
    assert on_disk(trained)["model/model.ubj"] == job.model


def test_a_model_that_the_user_has_put_in_its_place_is_kept(trained):
    (trained / "model/model.ubj").write_text("mine")
    assert "model.ubj is in the way" in refusal(trained, Job("train", trained, "b", overwrite=True).start)


def test_overwrite_replaces_all_parts_and_no_other_file(predicted):
    (predicted / "predictions/mine.csv").write_text("mine")
    job = Job("predict", predicted, "b", files=parts(1), overwrite=True).run()
    found = {name: content for name, content in on_disk(predicted).items() if name.startswith("predictions")}
    assert found == job.files | {"predictions/mine.csv": b"mine"}


def test_a_model_whose_report_gave_way_to_predictions_is_still_ours(trained, predicted):
    shutil.copytree(predicted, trained, dirs_exist_ok=True)
    both = shutil.copytree(trained, trained.parent / "both")
    Job("train", trained, "b", overwrite=True).run()
    assert on_disk(trained).keys() == TRAINED

    Job("predict", both, "b", files=parts(1), overwrite=True).run()
    assert model_and_schema(Folder(str(both))) == model_and_schema(Folder(str(RELEASED / "trained")))


def test_a_save_that_was_killed_between_model_and_schema_is_refused_and_can_be_replaced(trained):
    (trained / "_SUCCESS").unlink()
    os.utime(trained / "schema.json", (0, 0))
    with pytest.raises(OSError, match="the job trained has not finished saving"):
        model_and_schema(Folder(str(trained)))
    Job("train", trained, "b", overwrite=True).run()
