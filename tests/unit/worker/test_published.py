"""Which files in a folder count as written by jobs."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from xgbjob_worker.output.published import own_files
from xgbjob_worker.storage import Folder

RELEASED = Path(__file__).parents[2] / "released/fixtures/outputs"


@pytest.fixture
def shop(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "shop")


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def put(folder, *names, content="a,b\n"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def test_outputs_of_release_0_1_0_are_told_from_the_files_among_them(shop):
    ours = files_in(shop) - {"orders/a.csv", "orders/b.csv"}
    put(shop, "trained/notes.csv", "trained/model/card.md", "predicted/predictions/mine.parquet")
    pd.DataFrame({"prediction": [1]}).to_parquet(shop / "predicted/predictions/part-000002.parquet")
    assert own_files(Folder(str(shop))) == ours
    assert own_files(Folder(f"{shop}/predicted/predictions")) == set()


@pytest.mark.parametrize("report", ["", "[]", "{", '{"job": {"name": "audit"}, "task": "train"}'])
def test_files_that_only_have_our_names_are_not_ours(tmp_path, report):
    put(tmp_path, "report.json", "schema.json", "_SUCCESS", "model/model.ubj", content=report)
    assert own_files(Folder(str(tmp_path))) == set()


def test_a_report_cannot_name_files_outside_its_folder(shop):
    report = shop / "trained/report.json"
    report.write_text(report.read_text().replace("{", '{"outputs": {"../orders/a.csv": ""},', 1))
    assert own_files(Folder(f"{shop}/trained")) == set()


def test_checkpoints_and_staged_files_are_ours(tmp_path):
    ours = {
        "runs/a/.jobs/1.json",
        "runs/a/0123456789ab/checkpoints/round-00000004.zip",
        "out/.xgbjob-train-1/.a",
    }
    put(tmp_path, *ours, "0123456789ab/rows.csv", "runs/a/rows.csv")
    assert own_files(Folder(str(tmp_path))) == ours
