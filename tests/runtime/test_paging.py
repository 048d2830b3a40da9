"""External memory as a GPU needs it, with the real XGBoost on CPUs and a stand-in for CuPy."""

import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import xgboost

from tests.runtime import shops
from tests.runtime.jobs import run
from xgbjob_api.spec import JobSpec
from xgbjob_worker import data
from xgbjob_worker.boosting.params.train_params import TrainingParams
from xgbjob_worker.boosting.training import matrices
from xgbjob_worker.errors import JobError
from xgbjob_worker.kinds.train.task import TrainTask
from xgbjob_worker.peers import Alone
from xgbjob_worker.rank.device import Device
from xgbjob_worker.rank.task import RankContext

SPARSE = {"train": str(Path(__file__).parents[2] / "examples/data/libsvm/train"), "format": "libsvm"}
DENSE = {"train": str(Path(__file__).parents[2] / "examples/data/flights.csv.gz"), "label": "arr_delay"}


class RowsReadError(Exception):
    pass


@pytest.mark.parametrize(
    ("files", "has_cupy", "paged", "method", "refusal"),
    [
        (SPARSE, True, True, "hist", "no sparse ones"),
        (DENSE, False, True, "hist", "takes CuPy"),
        (DENSE, True, True, "hist", None),
        (SPARSE, False, False, "hist", None),
        (SPARSE, False, True, "approx", None),
    ],
)
def test_what_a_gpu_cannot_page_is_refused_before_a_row_is_read(
    tmp_path, monkeypatch, files, has_cupy, paged, method, refusal
):
    monkeypatch.setattr(data.Loader, "scan", Mock(side_effect=RowsReadError))
    training = {"rounds": 1, "params": {"tree_method": method}}
    spec = {"data": files | {"externalMemory": paged}, "train": training, "resources": {"gpu": 1}}
    task = TrainTask(JobSpec.model_validate(spec), RankContext(Device("cuda:0", has_cupy), 1, tmp_path))
    with pytest.raises(JobError if refusal else RowsReadError, match=refusal):
        task.load(Alone())


def test_a_rank_with_no_validation_rows_keeps_in_step_with_those_that_page_theirs(tmp_path):
    shops.table(1, seed=1).to_parquet(one_row := tmp_path / "one.parquet")
    # So light a child makes the job keep XGBoost's own way, as on GPUs.
    spec = shops.job(tmp_path, params={"min_child_weight": 0}, data={"validation": str(one_row)})
    whole = run(spec, tmp_path / "whole").succeeded()
    paged = run(spec | {"data": spec["data"] | {"externalMemory": True}}, tmp_path / "paged").succeeded()
    assert paged.report["history"] == whole.report["history"]
    assert len(paged.report["history"]["validation-logloss"]) == 20


@pytest.fixture
def cupy(monkeypatch):
    """A CuPy that leaves arrays on the host, for a GPU of 1,000 bytes."""
    cupy = Mock(asarray=np.asarray)
    cupy.cuda.runtime.memGetInfo.return_value = (10, 1000)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(xgboost, "set_config", Mock())  # It would ask the driver.
    return cupy


def build_on_gpu(scratch, monkeypatch, paged):
    """Builds the matrices of a rank that has training rows and no validation rows."""
    monkeypatch.setattr(matrices, "feature_types", lambda schema: None)
    features = np.random.default_rng(0).random((100, 4), np.float32)
    shard = SimpleNamespace(
        schema=SimpleNamespace(num_features=4),
        rows={"train": 200, "validation": 1},
        own_rows={"train": 100},
        batches=lambda _: iter([data.Batch(features=features, label=features[:, 0])]),
    )
    setup = SimpleNamespace(
        shard=shard,
        spec=SimpleNamespace(data=SimpleNamespace(external_memory=paged)),
        context=RankContext(Device("cuda:0", has_cupy=True), 1, scratch),
        chosen=TrainingParams({}, 1, None, []),
        threads=1,
        initial=None,
    )
    return matrices.RowSplitMatrixBuilder(setup).build(lambda: None, lambda _: None)


@pytest.mark.usefixtures("cupy")
def test_no_page_is_made_from_the_empty_batch_that_stays_on_the_host(tmp_path, monkeypatch):
    built = build_on_gpu(tmp_path, monkeypatch, paged=True)
    assert [type(each) for each in built.values()] == [xgboost.ExtMemQuantileDMatrix, xgboost.QuantileDMatrix]


@pytest.mark.parametrize(("paged", "supported"), [(True, True), (True, False), (False, True)])
def test_pages_come_from_the_asynchronous_pool_where_there_is_one(
    tmp_path, monkeypatch, cupy, paged, supported
):
    runtime = cupy.cuda.runtime
    runtime.deviceGetAttribute.return_value = int(supported)
    build_on_gpu(tmp_path, monkeypatch, paged)
    if paged and supported:
        assert "use_cuda_async_pool" in xgboost.get_config()
        xgboost.set_config.assert_called_once_with(use_cuda_async_pool=True)
        cupy.cuda.set_allocator.assert_called_once_with(cupy.cuda.malloc_async)
        assert runtime.memPoolSetAttribute.call_args.args[1:] == (
            runtime.cudaMemPoolAttrReleaseThreshold,
            900,
        )
    else:
        assert (xgboost.set_config.called, cupy.cuda.set_allocator.called) == (False, False)
