"""Sorts a rank's errors into those that fail the job, and those that a fresh pod may not meet."""

import re

from xgboost.core import XGBoostError

from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_worker.errors import JobError, gist
from xgbjob_worker.rank import nccl


def failure_of(error: Exception, rank: int) -> Failure | None:
    """The job's failure for an error that would only recur. None for one that should crash the worker.

    XGBoost raises one type for all its errors, so they are told apart by their text. CuPy raises a
    MemoryError when its own pool is full, but a RuntimeError with CUDA's words when the asynchronous one is.
    """
    if isinstance(error, JobError):
        return error.failure
    text = gist(error)
    full_pool = isinstance(error, MemoryError) and type(error).__module__.startswith("cupy")
    if full_pool or re.search("cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY", text):
        advice = "Use more workers or GPUs, lower max_bin or max_depth, or set data.externalMemory."
        return Failure(
            reason=Reason.OUT_OF_GPU_MEMORY, message=f"Rank {rank} ran out of GPU memory. {advice} {text}"
        )
    if not isinstance(error, XGBoostError):
        return None
    if remedy := nccl.remedy_for(error):
        cause = text.partition(" If XGBoost is installed")[0]  # Its own advice is for another setting.
        return Failure(
            reason=Reason.NO_USABLE_GPU,
            message=f"Rank {rank} cannot use NCCL. {remedy} XGBoost says: {cause}",
        )
    if "No space left on device" in text:
        advice = "Raise resources.scratch, or use more workers."
        return Failure(reason=Reason.SCRATCH_FULL, message=f"Rank {rank} ran out of scratch disk. {advice}")
    if "cudaError" in text or "bad_alloc" in text:
        return None
    if re.search(r"\[(socket\.h|loop\.cc):\d+\|", text):  # A peer's socket, used after its generation's end.
        return None
    return Failure(reason=Reason.XGBOOST_ERROR, message=f"XGBoost failed on rank {rank}: {text}")
