"""XGBoost aborts its process when it cannot write a page, so a rank must notice a full disk first."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from xgbjob_api.reasons import Reason
from xgbjob_worker.boosting.params.train_params import TrainingParams
from xgbjob_worker.boosting.training import matrices
from xgbjob_worker.data import Batch
from xgbjob_worker.errors import JobError
from xgbjob_worker.rank.device import Device
from xgbjob_worker.rank.task import RankContext

ROWS, COLUMNS, BATCHES = 1000, 4, 20


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds paged matrices on a scratch disk of the given size."""

    def on_disk_of(size, method):
        def disk_usage(folder):
            free = size - sum(page.stat().st_size for page in folder.iterdir())
            assert free >= 0, "XGBoost has overrun the disk"
            return SimpleNamespace(free=free)

        monkeypatch.setattr(shutil, "disk_usage", disk_usage)
        monkeypatch.setattr(matrices, "feature_types", lambda schema: None)
        features = np.random.default_rng(0).random((ROWS, COLUMNS), np.float32)
        rows, batches = {"train": ROWS * BATCHES}, [Batch(features=features, label=features[:, 0])] * BATCHES
        schema = SimpleNamespace(num_features=COLUMNS)
        setup = SimpleNamespace(
            shard=SimpleNamespace(schema=schema, rows=rows, own_rows=rows, batches=lambda _: iter(batches)),
            spec=SimpleNamespace(data=SimpleNamespace(external_memory=True)),
            context=RankContext(Device(), 1, tmp_path),
            chosen=TrainingParams({"tree_method": method}, 1, None, []),
            threads=1,
            initial=None,
        )
        return matrices.RowSplitMatrixBuilder(setup).build(lambda: None, lambda _: None)

    return on_disk_of


@pytest.mark.parametrize("method", ["hist", "approx"])
def test_pages_that_outgrow_the_disk_fail_the_job(build, method):
    with pytest.raises(JobError, match=r"Raise resources\.scratch") as caught:
        build(300_000, method)
    assert caught.value.reason == Reason.SCRATCH_FULL


def test_pages_that_fit_are_written(build):
    assert build(1_000_000, "hist")["train"].num_row() == ROWS * BATCHES
