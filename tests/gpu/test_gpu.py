"""Needs an NVIDIA GPU and CuPy: `make test-gpu`. The tests of NCCL need two GPUs."""

import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.runtime import shops
from tests.runtime.jobs import LocalJob, round_of, run
from xgbjob import Executor
from xgbjob_worker.rank.cuda import describe_driver
from xgbjob_worker.rank.device import claim_gpu

cupy = pytest.importorskip("cupy")
GPUS = cupy.cuda.runtime.getDeviceCount()
TWO_GPUS = pytest.mark.skipif(GPUS < 2, reason="NCCL takes only one rank on each GPU")
EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = 200_000
VALIDATION = shops.table(ROWS // 4, seed=1)
SAMPLING = {"subsample": 0.7, "colsample_bynode": 0.7, "eta": 0.02}


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")

    def make(**changes):
        return shops.job(data, **{"rows": ROWS, "workers": 1, "resources": {"gpu": 1}} | changes)

    return make


def test_an_old_job_definition_trains_evaluates_and_predicts_on_the_gpu(spec, tmp_path):
    params = {"eval_metric": ["auc", "logloss"]}
    training = spec(params=params | {"tree_method": "gpu_hist", "gpu_id": 3})
    trained = run(training, tmp_path / "train").succeeded()
    assert len(trained.status["warnings"]) == 2
    matrices = {"train": shops.matrix(shops.table(ROWS)), "validation": shops.matrix(VALIDATION)}
    expected = shops.score(trained.model_path, matrices, params)
    assert trained.status["metrics"] == pytest.approx(expected, rel=1e-5)

    scoring = {"resources": {"gpu": 1}, "data": {"test": training["data"]["validation"]}}
    model = {"model": str(trained.output)}
    evaluated = run(scoring | {"evaluate": model | {"metrics": ["auc"]}}, tmp_path / "evaluate").succeeded()
    assert evaluated.status["metrics"] == {"test-auc": pytest.approx(expected["validation-auc"], rel=1e-5)}
    predicted = run(scoring | {"predict": model}, tmp_path / "predict").succeeded()
    on_cpu = xgboost.Booster(model_file=trained.model_path).predict(matrices["validation"])
    np.testing.assert_allclose(
        pd.read_parquet(predicted.output / "predictions").probability, on_cpu, rtol=1e-4
    )

    for job in (trained, evaluated, predicted):
        assert [worker["device"] for worker in job.status["workers"]] == ["cuda:0"]


@pytest.mark.parametrize(
    "changes",
    [
        {"params": SAMPLING},
        {
            "params": SAMPLING | {"objective": "multi:softprob"},
            "label": "grade",
            "data": {"weight": "weight"},
        },
        {"params": SAMPLING | {"objective": "rank:ndcg"}, "label": "grade", "data": {"group": "query"}},
        {"params": SAMPLING, "data": {"externalMemory": True}},
        {"params": SAMPLING | {"tree_method": "approx"}},
        pytest.param({"params": SAMPLING, "resources": {"gpu": 2}}, marks=TWO_GPUS),
        pytest.param({"params": SAMPLING, "workers": 2}, marks=TWO_GPUS),
    ],
    ids=["binary", "classes", "ranking", "paged", "approx", "two-ranks", "two-workers"],
)
def test_a_killed_rank_does_not_change_the_model(spec, tmp_path, changes):
    training = spec(rounds=800, checkpoint={"everyRounds": 10}, **changes)
    unbroken = run(training, tmp_path / "unbroken").succeeded()
    with LocalJob(training, tmp_path / "broken", brake_at=400) as job:
        job.wait_for(lambda status: status.get("checkpoint"))
        os.kill(job.pid(0), signal.SIGKILL)
        job.succeeded()
    assert job.status["restarts"] == 1
    assert 0 < job.report["recoveries"][0]["round"] < 800
    assert job.sha256 == unbroken.sha256
    assert job.report["history"] == unbroken.report["history"]


def sparse(paged, method="hist"):
    data = {name: EXAMPLES / "data/libsvm" / name for name in ("train", "validation")}
    training = {"rounds": 30, "params": {"objective": "binary:logistic", "tree_method": method}}
    return {"data": data | {"format": "libsvm", "externalMemory": paged}, "train": training}


def test_sparse_rows_are_refused_as_pages_of_bins(tmp_path):
    done = run(sparse(paged=True) | {"resources": {"gpu": 1}}, tmp_path)
    assert "no sparse ones" in done.failed("InvalidParameter")


def test_paged_rows_train_as_those_in_memory_do(spec, tmp_path):
    paged = run(spec(data={"externalMemory": True}), tmp_path / "paged").succeeded()
    whole = run(spec(), tmp_path / "whole").succeeded()
    assert paged.status["metrics"] == pytest.approx(whole.status["metrics"], rel=1e-3)


def test_xgboost_and_cupy_share_the_asynchronous_pool():
    runtime = cupy.cuda.runtime
    device, pool = claim_gpu(0), runtime.deviceGetDefaultMemPool(0)
    try:
        with xgboost.config_context(use_cuda_async_pool=False):
            device.use_async_pool()
            rows = device.put(np.ones((1000, 1000), np.float32))
            assert runtime.memPoolGetAttribute(pool, runtime.cudaMemPoolAttrUsedMemCurrent) >= rows.nbytes
            assert xgboost.get_config()["use_cuda_async_pool"]
    finally:
        cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
        runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, 0)


def test_the_driver_is_named():
    assert re.search(r"and finds (a driver|driver [\d.]+), for CUDA \d+\.\d", describe_driver())


@TWO_GPUS
def test_a_rank_with_no_validation_rows_trains_on_pages(spec, tmp_path):
    VALIDATION[:1].to_parquet(one_row := tmp_path / "one.parquet")
    training = spec(workers=2, data={"externalMemory": True, "validation": str(one_row)})
    assert run(training, tmp_path).succeeded().status["rows"]["validation"] == 1


@pytest.mark.parametrize(("paged", "method"), [(False, "hist"), (True, "approx")])
def test_sparse_rows_train_on_the_gpu(tmp_path, paged, method):
    spec = sparse(paged, method)
    on_gpu = run(spec | {"resources": {"gpu": 1}}, tmp_path / "gpu").succeeded()
    on_cpu = run(spec, tmp_path / "cpu").succeeded()
    assert on_gpu.status["workers"][0]["device"] == "cuda:0"
    assert on_gpu.status["metrics"] == pytest.approx(on_cpu.status["metrics"], rel=0.05)


def test_a_model_from_cpus_is_continued_on_the_gpu(spec, tmp_path):
    first = run(spec(resources={"cpu": 1}, rounds=5), tmp_path / "first").succeeded()
    more = {"initialModel": str(first.output), "earlyStopping": {"rounds": 5}}
    second = run(spec(rounds=1000, train=more), tmp_path / "second").succeeded()
    expected = shops.score(second.model_path, {"validation": shops.matrix(VALIDATION)}, {})
    loss = second.status["metrics"]["validation-logloss"]
    assert loss == pytest.approx(expected["validation-logloss"], rel=1e-5)
    assert loss < first.status["metrics"]["validation-logloss"]
    assert round_of(second.status) < 1000


def test_a_remote_function_has_the_gpu(tmp_path, monkeypatch):
    def fit():
        booster = xgboost.train({"device": "cuda"}, xgboost.DMatrix(np.eye(2), np.arange(2)), 1)
        return json.loads(booster.save_config())["learner"]["generic_param"]["device"]

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with Executor(resources={"gpu": 1}, local=True) as pool:
        assert pool.submit(fit).result() == "cuda:0"


def test_running_out_of_gpu_memory_is_named(spec, tmp_path):
    free, _ = cupy.cuda.runtime.memGetInfo()
    taken = cupy.cuda.Memory(free - (1 << 30))
    greedy = {"objective": "multi:softprob", "num_class": 2000}
    done = run(spec(label="grade", params=greedy), tmp_path)
    del taken
    assert "lower max_bin" in done.failed("OutOfGPUMemory")
    assert (round_of(done.status), done.status["restarts"]) == (0, 0)
