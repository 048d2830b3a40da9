"""What `data.externalMemory` needs: room on the scratch disk, and on a GPU, batches that are on the GPU."""

import shutil
from pathlib import Path

from xgbjob_api.reasons import Reason
from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting.params.errors import invalid
from xgbjob_worker.boosting.params.train_params import TrainingParams
from xgbjob_worker.data import Batch, LoadPlan
from xgbjob_worker.errors import JobError
from xgbjob_worker.rank.device import Device

PAGE_BYTES = 16
"""The most that a page of external memory takes for each value, and for each row."""


def require_pageable(spec: JobSpec, params: TrainingParams, device: Device, plan: LoadPlan) -> None:
    """Raises JobError, before any row is read, if a GPU could not train on the pages of these files.

    An ExtMemQuantileDMatrix that is made from host batches is refused at the first round: see
    `GetEllpackBatches` in XGBoost's src/data/extmem_quantile_dmatrix.cu, 3.2 and later. The plain DMatrix
    of the other tree methods takes them.
    """
    if not (spec.data.external_memory and device.is_gpu and params.bins_once):
        return
    rule = "With data.externalMemory, XGBoost needs each batch of rows on the GPU"
    if plan.inventory.layout.sparse:
        raise invalid(
            f"{rule}, where it takes no sparse ones. Turn it off and add GPUs, train on CPUs, "
            "or give the rows as columns of Parquet or CSV"
        )
    if not device.has_cupy:
        raise invalid(f"{rule}, which takes CuPy. Use the GPU image, install the `gpu` extra, or turn it off")


def require_room_for_page(scratch: Path, batch: Batch) -> None:
    """Raises JobError if a batch's page may not fit. XGBoost aborts the process when it cannot write one."""
    free = shutil.disk_usage(scratch).free
    if free < PAGE_BYTES * (batch.features.size + batch.features.shape[0]):
        raise JobError(
            Reason.SCRATCH_FULL,
            f"The scratch disk at {scratch} has {free:,} bytes left, too few for the pages of "
            "data.externalMemory. Raise resources.scratch, or use more workers.",
        )
