import json
import shutil
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from xgbjob import ManifestError, manifest
from xgbjob.local.config import JobConfig, RunOptions
from xgbjob_api.lifecycle.observation import ReplicaId, Role


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """The manifest is in `project`, and the command is given in `here`."""
    for name in ("project", "here", "scratch"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def fit(spec, **options):
        spec = {"data": {"train": "t.csv", "label": "y"}, "train": {"rounds": 1}} | spec
        job = manifest.load({"metadata": {"name": "job"}, "spec": spec}).job
        node = SimpleNamespace(scratch=tmp_path / "scratch", port=1)
        return JobConfig(manifest.Manifest(job, tmp_path / "project"), RunOptions(**options), node)

    return fit


def test_a_run_that_did_not_finish_lends_its_window_to_the_same_work(fit, tmp_path, monkeypatch):
    def run(day, *, finishes=False, **train):
        clock = SimpleNamespace(now=lambda zone: datetime(2026, 3, day, 23, 59, 59, 5, zone))
        monkeypatch.setattr("xgbjob.local.config.datetime", clock)
        shutil.rmtree(tmp_path / "scratch" / "claims", ignore_errors=True)
        data = {"train": "t.csv", "filter": [{"column": "date", "last": "1d"}]}
        config = fit({"data": data, "train": {"rounds": 1} | train})
        with config.exclusive():
            if finishes:
                config.note_finished()
        return config.notes

    assert run(2) == ["the window is 2026-03-01 <= date < 2026-03-02"]
    assert run(3, rounds=9, finishes=True) == [
        "the window is 2026-03-01 <= date < 2026-03-02, as in the run that did not finish"
    ]
    assert run(4) == ["the window is 2026-03-03 <= date < 2026-03-04"]
    assert run(5, params={"eta": 1}) == ["the window is 2026-03-04 <= date < 2026-03-05"]


def worker(index):
    return ReplicaId(Role.WORKER, index, 0)


@pytest.mark.parametrize(
    ("spec", "options", "home", "output"),
    [
        ({}, {}, "here/xgbjob-runs", None),
        ({"output": "out", "checkpoint": {"uri": "saved"}}, {}, "project/saved", "project/out"),
        (
            {"output": "out", "checkpoint": {"uri": "saved"}},
            {"output": "o", "checkpoint_dir": "c"},
            "here/c",
            "here/o",
        ),
        ({"output": "pvc://models/a", "checkpoint": {"uri": "pvc://models/b"}}, {}, "here/xgbjob-runs", None),
        (
            {"output": "pvc://m/a", "checkpoint": {"claimName": "m"}},
            {"claims": {"m": Path("v")}},
            "here/v",
            "here/v/a",
        ),
    ],
)
def test_where_checkpoints_and_results_go(fit, tmp_path, spec, options, home, output):
    launch = fit(spec, **options).launch(ReplicaId(Role.TRACKER, 0, 0), tmp_path)
    assignment = json.loads(Path(launch.assignment_file).read_text())
    assert assignment["home"] == str(tmp_path / home)
    assert assignment["spec"].get("output") == (output and str(tmp_path / output))


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"output": "out/{job}"}, "--output has an unknown placeholder: only {name}, {namespace} and {uid}"),
        ({"checkpoint_dir": "{name"}, "--checkpoint-dir has an unknown placeholder"),
        ({"namespace": "../ml"}, "'../ml' is no namespace"),
    ],
)
def test_an_option_that_would_give_a_wrong_folder_is_refused(fit, options, advice):
    with pytest.raises(ManifestError) as refusal:
        fit({}, **options)
    assert advice in str(refusal.value)


def test_data_on_a_claim_needs_a_folder(fit):
    with pytest.raises(ManifestError, match="pass --claim flights=DIR"):
        fit({"data": {"train": "pvc://flights/t.csv", "label": "y"}})


@pytest.mark.parametrize(
    ("visible", "expected"), [(None, ["0,1", "2,3"]), ("4,5,GPU-a,7", ["4,5", "GPU-a,7"])]
)
def test_each_worker_gets_gpus_of_its_own(fit, monkeypatch, visible, expected):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    config = fit({"workers": 2, "resources": {"gpu": 2}})
    assert [config.environment(worker(index))["CUDA_VISIBLE_DEVICES"] for index in (0, 1)] == expected


def test_too_few_gpus_are_refused(fit, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(ManifestError, match="need 2 in all"):
        fit({"workers": 2, "resources": {"gpu": 1}})


@pytest.mark.parametrize(
    ("workers", "cpu", "expected"), [(2, None, 4), (16, None, 1), (1, "1500m", 2), (1, 64, 8)]
)
def test_cpus(fit, tmp_path, monkeypatch, workers, cpu, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    assert fit({"workers": workers, "resources": {"cpu": cpu}}).launch(worker(0), tmp_path).cpus == expected


def test_literal_variables_are_set_and_the_others_are_mentioned(fit):
    config = fit({"env": [{"name": "A", "value": "1"}, {"name": "FROM_A_SECRET", "valueFrom": {}}]})
    assert config.environment(worker(0))["A"] == "1"
    assert "FROM_A_SECRET" not in config.environment(worker(0))
    assert "FROM_A_SECRET" in config.notes[0]


@pytest.mark.parametrize("output", [None, "try"])
def test_a_run_with_another_output_leaves_the_served_model_alone(fit, tmp_path, output):
    spec = {
        "data": {"train": "t.csv", "label": "y", "split": {"test": 0.2}},
        "promote": {"to": str(served := tmp_path / "served")},
        "tracking": {"mlflow": {"uri": "http://127.0.0.1:1", "registerAs": "delays"}},
    }
    spec = fit(spec, output=output).job.spec
    local = tmp_path / "here/xgbjob-runs/job/promoted", None
    assert (Path(spec.promote.to), spec.tracking.mlflow.register_as) == (
        local if output else (served, "delays")
    )
