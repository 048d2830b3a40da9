"""The final save of whole jobs, and of results in a bucket."""

import itertools
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import yaml

from tests.released.record_outputs import JOBS
from tests.runtime import shops
from tests.runtime.jobs import LocalJob, eventually, manifest, round_of, run
from tests.runtime.servers import seaweedfs
from tests.runtime.test_scripts import shell
from tests.unit.worker.saves import Fault, Job, downloaded, gist, kill, on_disk, parts
from tests.unit.worker.test_published import RELEASED
from xgbjob_worker.errors import JobError
from xgbjob_worker.output import mlflow_model
from xgbjob_worker.storage import bucket
from xgbjob_worker.storage.bucket import Bucket
from xgbjob_worker.storage.folder import locate

KILLER = """
import re, sys, threading
from pathlib import Path

HERE = Path(__file__).parent

def hook(event, arguments):
    if event in ("os.link", "os.rename", "os.remove"):
        step = min(HERE.glob("*.step"), default=None)
        if step and re.search(step.read_text(), f"{event} {arguments}"):
            step.rename(step.with_suffix(".reached"))
            threading.Event().wait()

sys.addaudithook(hook)
"""
"""Halts the final save just before each of the calls that the files `*.step` describe."""
BEFORE_COMMIT, AMID_MOVES = "os.link", r"os.rename .*out/model/"
BEFORE_THE_ENDING_IS_STORED = r"os.rename .*/\.jobs/"


def test_a_model_is_continued_in_place_whatever_is_lost_in_the_final_save(tmp_path):
    spec = shops.job(tmp_path, rounds=5, rows=400, workers=1, output=str(tmp_path / "out"))
    run(manifest(spec, "first"), tmp_path).succeeded()
    spec["train"]["initialModel"] = spec["output"]
    unbroken = run(manifest(spec | {"output": str(tmp_path / "unbroken")}, "unbroken"), tmp_path).succeeded()

    (killer := tmp_path / "killer").mkdir()
    (killer / "sitecustomize.py").write_text(KILLER)
    for number, step in enumerate([BEFORE_COMMIT, AMID_MOVES, BEFORE_THE_ENDING_IS_STORED]):
        (killer / f"{number}.step").write_text(step)
    spec |= {"overwrite": True, "runPolicy": {"backoffLimit": 9}}
    with LocalJob(manifest(spec, "more"), tmp_path, env={"PYTHONPATH": str(killer)}) as job:
        killed, models = {None}, []
        for number in range(3):
            eventually((killer / f"{number}.reached").exists)
            eventually(lambda: job.status.get("tracker", {}).get("pid") not in killed)
            if number == 1:
                eventually(lambda: "pid" in job.status["workers"][0])
            models.append(downloaded(tmp_path / "out")["model/model.ubj"] == unbroken.model_path.read_bytes())
            shutil.rmtree(tmp_path / "xgbjob-runs/more/.jobs", ignore_errors=True)
            victims = [job.tracker_pid, job.pid(0)] if number == 1 else [job.tracker_pid]
            for pid in victims:
                os.kill(pid, signal.SIGKILL)
            killed.update(victims)
        job.succeeded()

    assert models == [False, True, True]
    assert job.sha256 == unbroken.sha256
    assert job.model_path.read_bytes() == unbroken.model_path.read_bytes()
    assert on_disk(job.output).keys() == on_disk(unbroken.output).keys()
    for field in ("metrics", "rows", "progress"):
        assert job.status[field] == unbroken.status[field]


def test_a_model_of_release_0_1_0_predicts_as_it_did_into_its_own_folder(tmp_path):
    folder = shutil.copytree(RELEASED / "trained", tmp_path / "trained")
    spec = {
        "data": {"test": RELEASED / "orders"},
        "predict": {"model": folder, "keep": ["id"]},
        "output": folder,
    }
    run(manifest(spec), tmp_path).succeeded()
    predictions = (pd.read_parquet(each / "predictions") for each in (folder, RELEASED / "predicted"))
    pd.testing.assert_frame_equal(*predictions, check_dtype=False, atol=1e-6)
    assert on_disk(RELEASED / "trained").items() < on_disk(folder).items()
    assert json.loads((folder / "predict-report.json").read_text())["rows"] == {"test": 160}


@pytest.mark.parametrize("name", JOBS)
def test_a_job_of_release_0_1_0_is_made_again_with_no_checkpoints_and_no_overwrite(tmp_path, name):
    shop = shutil.copytree(RELEASED, tmp_path / "shop")
    for file in json.loads((shop / name / "report.json").read_text())["files"]:
        os.utime(shop / file["location"].removeprefix("pvc://shop/"), ns=(0, int(file["version"])))
    spec = yaml.safe_load(JOBS[name]) | {"output": f"pvc://shop/{name}"}
    run(manifest(spec, name), tmp_path, "--claim", f"shop={shop}").succeeded()
    results = {file for file in on_disk(shop / name) if not file.startswith("logs")}
    assert results == {*on_disk(RELEASED / name), *(mlflow_model.FILES if name == "trained" else ())}
    assert "report.html" in json.loads((shop / name / "report.json").read_text())["outputs"]


def test_other_rows_in_a_file_of_the_same_size_and_time_need_overwrite(tmp_path):
    def train_on(rows, **more):
        (tmp_path / "t.csv").write_text("x,y\n" + rows * 20)
        os.utime(tmp_path / "t.csv", (1000, 1000))
        spec = {"data": {"train": "t.csv", "label": "y"}, "train": {"rounds": 3}, "output": "out"}
        return run(spec | more, tmp_path)

    first = train_on("1,3\n2,7\n").succeeded()
    before, refused = on_disk(first.output), train_on("1,7\n2,3\n")
    assert "other data or parameters" in refused.failed("OutputExists")
    assert (round_of(refused.status), on_disk(first.output)) == (0, before)
    replacing = train_on("1,7\n2,3\n", overwrite=True).succeeded()
    assert replacing.model_path.read_bytes() != before["model/model.ubj"]


def test_a_script_does_not_get_its_earlier_results_as_data(tmp_path):
    (tmp_path / "d/out").mkdir(parents=True)
    for name in ("rows.csv", "out/mine.csv"):
        (tmp_path / "d" / name).write_text("x\n1\n")
    program = 'cd "$XGBJOB_CHANNEL_TRAIN"; find . -type f | sort > "$XGBJOB_OUTPUT_DIR/seen"'
    spec = shell(program, script={"channels": {"train": {"uri": "d"}}}, output="d/out")
    for _ in range(2):
        seen = run(spec, tmp_path).succeeded().output / "seen"
        assert seen.read_text().split() == ["./out/mine.csv", "./rows.csv"]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with (
        seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as environment,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in environment.items():
            patch.setenv(name, value)
        bucket._connect.cache_clear()
        Bucket("s3://saves/made").write(b"")
        yield "s3://saves"
    bucket._connect.cache_clear()


def stored(folder):
    files, folders = locate(folder.uri).children()
    assert [
        name for name in (*files, *folders) if name[0] == "." and (name in files or (folder / name).names())
    ] == []
    return gist({name: folder.read(name) for name in folder.walk()})


def test_a_kill_at_any_request_leaves_one_whole_result_in_a_bucket(s3, tmp_path):
    old = on_disk(Job("predict", tmp_path / "old", "old", files=parts(2)).run().folder.uri)
    new, seen = stored(Job("predict", tmp_path / "new", "new", files=parts(1)).run().folder), set()
    for step in itertools.count():
        for name, content in old.items():
            Bucket(f"{s3}/{step}/{name}").write(content)
        job = Job("predict", f"{s3}/{step}", "new", files=parts(1), overwrite=True).start().stage()
        fault = Fault([(Bucket, name) for name in ("write", "create", "move", "delete")], step, kill)
        with fault.armed():
            job.conclude()
        files = downloaded(job.folder.uri)
        assert files == old or gist(files) == new
        seen.add(files == old)
        assert job.succeed().failure is None
        assert stored(job.folder) == new
        if not fault.struck:
            break
    assert seen == {True, False}


@pytest.mark.parametrize("where", ["bucket", "disk"])
def test_of_several_jobs_that_save_at_once_one_succeeds(request, tmp_path, where):
    def succeeds(job):
        try:
            return bool(job.stage().conclude())
        except JobError as error:
            reasons.append(error.reason)
            job.output.abandon()
            return False

    root = request.getfixturevalue("s3") if where == "bucket" else tmp_path
    for attempt in range(2):
        jobs = [
            Job("predict", f"{root}/race-{attempt}", f"j{n}", files=parts(n)).start() for n in (1, 2, 3, 4)
        ]
        reasons = []
        with ThreadPoolExecutor(len(jobs)) as pool:
            [winner] = itertools.compress(jobs, list(pool.map(succeeds, jobs)))
        assert reasons == ["OutputExists"] * 3
        name = winner.assignment.name
        assert stored(winner.folder) == winner.files | {
            "report.json": name,
            "report.html": name.encode(),
            "_SUCCESS": b"",
        }
