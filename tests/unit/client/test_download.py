"""`download`, `report` and `model`, with the real export command in place of the pod that would run it."""

import contextlib
import gzip
import hashlib
import itertools
import json
import shutil
from pathlib import Path

import pytest

from tests.released.record_exports import recording
from tests.unit.worker.saves import Fault, Job, downloaded, gist, kill, on_disk, parts
from xgbjob.cluster import download_pod, results
from xgbjob.cluster.files import HERE, StoredFiles
from xgbjob.errors import ClusterError, XgbjobError
from xgbjob_api.job import XGBoostJob
from xgbjob_worker.export import export
from xgbjob_worker.storage import Folder

RELEASED = Path(__file__).parents[2] / "released/fixtures/outputs"


class Pod:
    def execute(self, pod, container, command, output):
        python, flag, module, uri, *names = command
        if module == "xgbjob_worker.promote":
            HERE.execute(command, output)
            return
        assert (python, flag, module) == ("python", "-m", "xgbjob_worker.export")
        try:
            export(Folder(uri), names, output)
        except OSError as error:
            raise ClusterError(str(error)) from None


class ReleasedPod:
    def execute(self, pod, container, command, output):
        uri, *names = command[3:]
        output.write(gzip.decompress(recording(Path(uri).name, *names).read_bytes()))


@pytest.fixture(autouse=True)
def _no_cluster(monkeypatch):
    monkeypatch.setattr(download_pod, "running", lambda *_, **__: contextlib.nullcontext("pod"))


def resource(job, uid=None, model=None):
    assignment, model = job.assignment, model or job.model
    status = {"phase": "Succeeded", "output": job.folder.uri, "images": {"worker": "i", "tracker": "i"}}
    if model:
        status["model"] = {"uri": "model.ubj", "sha256": hashlib.sha256(model).hexdigest()}
    metadata = {"name": assignment.name, "uid": uid or assignment.uid}
    document = {"apiVersion": "xgbjob.dev/v1alpha1", "kind": "XGBoostJob", "metadata": metadata}
    return XGBoostJob.model_validate(document | {"spec": assignment.spec, "status": status})


def through(pod, job):
    return StoredFiles.of(pod, job), results.require_output(job)


def download(job, folder, overwrite=False):
    return results.download(*through(Pod(), resource(job)), folder, overwrite=overwrite)


@pytest.mark.parametrize(("task", "name"), [("train", "trained"), ("predict", "predicted")])
@pytest.mark.parametrize("pod", [Pod(), ReleasedPod()], ids=["this image", "that release's image"])
def test_an_output_of_release_0_1_0_is_fetched_whole(tmp_path, task, name, pod):
    files = on_disk(RELEASED / name)
    report = json.loads(files["report.json"])
    job = resource(Job(task, RELEASED / name, name), report["job"]["uid"], files.get("model/model.ubj"))
    assert results.download(*through(pod, job), tmp_path, overwrite=False)[-1] == tmp_path / "_SUCCESS"
    assert on_disk(tmp_path) == files
    assert results.report(*through(pod, job)) == report
    if task == "train":
        assert results.model(*through(pod, job)) == files["model/model.ubj"]


def test_each_job_in_a_models_folder_gets_its_own_report(tmp_path):
    jobs = [Job(task, tmp_path, task).run() for task in ("train", "predict", "evaluate")]
    assert [results.report(*through(Pod(), resource(job)))["task"] for job in jobs] == [
        "train",
        "predict",
        "evaluate",
    ]
    assert results.model(*through(Pod(), resource(jobs[0]))) == jobs[0].model


@pytest.mark.parametrize("task", ["train", "predict"])
def test_another_jobs_results_are_not_passed_off_as_this_ones(tmp_path, task):
    first, _ = (Job(task, tmp_path / "out", name, overwrite=True).run() for name in "ab")
    with pytest.raises(XgbjobError, match="overwritten after"):
        download(first, tmp_path / "here")
    with pytest.raises(XgbjobError, match="no longer holds the results of job a"):
        results.report(*through(Pod(), resource(first)))
    assert on_disk(tmp_path / "here") == {}


def test_a_damaged_part_is_noticed(tmp_path):
    job = Job("predict", tmp_path / "out", "a", files=parts(2)).run()
    (tmp_path / "out" / parts(2)[1]).write_text("torn")
    with pytest.raises(XgbjobError, match=r"part-000001\.parquet does not have the SHA-256"):
        download(job, tmp_path / "here")


def test_a_download_that_a_save_overtakes_is_tried_again(tmp_path):
    job, check = Job("train", tmp_path / "out", "a").run(), Job("evaluate", tmp_path / "out", "e").start()
    with Fault([(Folder, "walk")], 0, check.conclude).armed():
        download(job, tmp_path / "here")
    assert on_disk(tmp_path / "here") == on_disk(tmp_path / "out")


def test_overwrite_replaces_an_earlier_download_at_once_and_keeps_the_users_files(tmp_path):
    old, new = (
        Job("predict", tmp_path / n, n, files=parts(count)).run() for n, count in (("a", 3), ("b", 1))
    )
    mine = {"predictions/mine.csv": b"mine"}
    for step in itertools.count():
        shutil.rmtree(here := tmp_path / "here", ignore_errors=True)
        Folder(str(here)).write(*next(iter(mine.items())))
        download(old, here)
        fault = Fault([(Folder, name) for name in ("move", "delete", "create", "write")], step, kill)
        with fault.armed():
            download(new, here, overwrite=True)
        assert downloaded(here) in [on_disk(job.folder.uri) | mine for job in (old, new)]
        if not fault.struck:
            break
    assert on_disk(here) == on_disk(new.folder.uri) | mine


def test_a_file_that_differs_stops_a_download_without_overwrite(tmp_path):
    job = Job("train", tmp_path / "out", "a").run()
    Folder(f"{tmp_path}/here").write("schema.json", b"mine")
    with pytest.raises(XgbjobError, match=r"schema\.json would be lost"):
        download(job, tmp_path / "here")
    assert on_disk(tmp_path / "here") == {"schema.json": b"mine"}


def test_downloaded_scores_never_remove_a_model(tmp_path):
    trained, scores = (Job(task, tmp_path / task, task).run() for task in ("train", "evaluate"))
    download(trained, tmp_path / "here")
    download(scores, tmp_path / "here", overwrite=True)
    assert gist(on_disk(tmp_path / "here")) == gist(on_disk(trained.folder.uri) | on_disk(scores.folder.uri))


@pytest.mark.parametrize("name", ["trained", "predicted"])
def test_a_location_of_release_0_1_0_is_fetched_by_this_machine(tmp_path, name):
    results.download_location(None, str(RELEASED / name), tmp_path, overwrite=False)
    assert on_disk(tmp_path) == on_disk(RELEASED / name)


def test_an_image_that_knows_no_promotions_refuses_another_folder_alike(tmp_path):
    class OlderPod:
        def execute(self, pod, container, command, output):
            HERE.execute([word.replace(".promote", ".none") for word in command], output)

    stored = StoredFiles.of(OlderPod(), resource(Job("train", tmp_path / "out", "a").run()))
    with pytest.raises(XgbjobError, match="name the folder that holds"):
        results.download_location(stored, str(tmp_path), tmp_path / "here", overwrite=False)


def test_a_location_is_checked_against_every_report_in_it(tmp_path):
    out, here = tmp_path / "out", tmp_path / "here"
    stored = StoredFiles.of(Pod(), resource(Job("train", out, "a").run()))
    Job("predict", out, "b", files=parts(1)).run()
    with pytest.raises(XgbjobError, match=r"name the folder that holds a job's report\.json"):
        results.download_location(stored, str(tmp_path), here, overwrite=False)
    for name in ("model/model.ubj", *parts(1)):
        whole = (out / name).read_bytes()
        (out / name).write_text("torn")
        with pytest.raises(XgbjobError, match=f"{name} does not have the SHA-256"):
            results.download_location(stored, str(out), here, overwrite=False)
        (out / name).write_bytes(whole)
    assert on_disk(here) == {}
    results.download_location(stored, str(out), here, overwrite=False)
    assert on_disk(here) == on_disk(out)
