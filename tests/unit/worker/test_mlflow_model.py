"""The MLflow folder among a job's results. tests/runtime/test_model_server.py serves it."""

import ast
import io
import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from tests.unit.worker.saves import Job, downloaded, on_disk
from xgbjob_worker.errors import JobError
from xgbjob_worker.output import code_archive, mlflow_model, published
from xgbjob_worker.protocol import Signature
from xgbjob_worker.storage import Folder

ROOT = Path(__file__).parents[3]
SIGNATURE = Signature(inputs=["a: b", "é😀"], outputs={"prediction": "float"})


def saved(folder, name, **options):
    job = Job("train", folder, name, **options)
    job.signature = SIGNATURE
    job.run()
    return {name: content for name, content in downloaded(folder).items() if name.startswith("mlflow/")}


def test_the_same_model_gives_the_same_folder_and_another_replaces_it(tmp_path):
    first = saved(tmp_path / "a", "a", work="one")
    code_archive.archive_of.cache_clear()
    assert saved(tmp_path / "b", "b", work="one") == first
    assert first.keys() == set(mlflow_model.FILES) <= published.own_files(Folder(str(tmp_path / "a")))
    inputs = json.loads(yaml.safe_load(first["mlflow/MLmodel"])["signature"]["inputs"])
    assert [column["name"] for column in inputs] == SIGNATURE.inputs
    entries = zipfile.ZipFile(io.BytesIO(first["mlflow/code.zip"])).infolist()
    assert {entry.date_time for entry in entries} == {(1980, 1, 1, 0, 0, 0)}

    second = saved(tmp_path / "a", "c", work="two", overwrite=True)
    assert second["mlflow/model/model.ubj"] == (tmp_path / "a/model/model.ubj").read_bytes()
    changed = {name for name in first if first[name] != second[name]}
    assert changed == {"mlflow/MLmodel", "mlflow/model/model.ubj", "mlflow/schema.json"}

    Job("script", tmp_path / "a", "d", files=["model/m"], overwrite=True).run()
    assert not any(name.startswith("mlflow") for name in on_disk(tmp_path / "a"))


def test_it_joins_an_output_of_the_first_release(tmp_path):
    shutil.copytree(ROOT / "tests/released/fixtures/outputs/trained", tmp_path / "out")
    assert saved(tmp_path / "out", "a", overwrite=True).keys() == set(mlflow_model.FILES)


@pytest.mark.parametrize("name", ["mlflow", "mlflow/MLmodel", "mlflow/model"])
def test_a_users_file_in_its_way_stops_the_job_before_round_1(tmp_path, name):
    Folder(str(tmp_path)).write(name, b"mine")
    with pytest.raises(JobError, match=f"{name} is in the way"):
        Job("train", tmp_path, "a", overwrite=True).start()


def test_the_archive_imports_only_itself_and_what_is_pinned():
    code = code_archive.archive_of(mlflow_model.LOADER)
    archive, imported = zipfile.ZipFile(io.BytesIO(code.content)), set()
    for name in archive.namelist():
        for node in ast.parse(archive.read(name)).body:
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    # The module for buckets is there too, and only a URL imports it.
    others = {code.module.partition(".")[0], "xgboost", "pydantic_core", "obstore"}
    assert imported - sys.stdlib_module_names - others == mlflow_model.PINS.keys()


def test_the_pins_are_those_that_the_test_of_the_server_runs_on():
    tested = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "tests/requirements/mlflow.txt").read_text(), re.M))
    assert {name: tested[name] for name in mlflow_model.PINS} == mlflow_model.PINS
