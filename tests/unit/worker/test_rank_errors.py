"""XGBoost's errors are told apart by their text. These are its own words, with the stack traces cut short."""

from unittest.mock import Mock

import pytest
from xgboost.core import XGBoostError

from tests.runtime import nccl
from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_worker.rank.collective import is_lost_peer, is_lost_server
from xgbjob_worker.rank.failures import failure_of
from xgbjob_worker.rank.rank import Rank

SOURCE = "[14:28:34] /__w/xgboost/xgboost"
TRACE = "\nStack trace:\n  [bt] (0) xgboost/lib/libxgboost.so(+0x24b2ce) [0x7f9213a4b2ce]\n"

PEER_DIED = (
    f"{SOURCE}/src/collective/result.cc:83: [coll_c_api.cc:34|14:28:34]:\n\n"
    "- [allreduce.cc:135|14:28:34]: Ring Allreduce failed.\n"
    "- [allreduce.cc:101|14:28:34]: Ring scatter reduce failed, current iteration:0\n"
    "- [loop.cc:101|14:28:34]: Encountered EOF. The other end is likely closed.\n"
    f"- [socket.h:348|14:28:34]: Socket error. Broken pipe{TRACE}"
)
SEVERED = (
    f"{SOURCE}/src/collective/result.cc:83: [learner.cc:308|21:31:55]:\n\n"
    f"- [socket.h:79|21:31:55]: Invalid socket output. system error:Broken pipe{TRACE}"
)
SERVER_DIED = (
    f"{SOURCE}/src/collective/result.cc:83: [coll_c_api.cc:38|14:28:47]:\n\n"
    f"- [federated_coll.cc:20|14:28:47]: Allreduce RPC failed. 14: Socket closed{TRACE}"
)
BAD_LABEL = (
    f"{SOURCE}/src/objective/logistic_obj.cc:118: "
    f"Check failed: valid: base_score must be in (0,1) for the logistic loss.{TRACE}"
)
BAD_LABEL_OF_A_PARTY = (
    f"{SOURCE}/src/collective/aggregator.h:44: "
    f"{SOURCE}/src/objective/regression_obj.cu:83: label must be in (0, 1) for logistic regression{TRACE}"
)
DISK_FULL = (
    f"{SOURCE}/dmlc-core/src/io/local_filesys.cc:224: Check failed: allow_null:  LocalFileSystem::Open "
    f'"/scratch/c-0x56467bf7d5d0.gradient_index.page": No space left on device{TRACE}'
)
MEMORY_FULL = "std::bad_alloc"
GPU_FULL = "Memory allocation error on worker 0: std::bad_alloc: cudaErrorMemoryAllocation: out of memory"
"""As it was reported to XGBoost's maintainers. The others were recorded from 3.2.0 and 3.5.0."""


def test_only_a_broken_connection_is_a_lost_peer():
    texts = [PEER_DIED, BAD_LABEL, DISK_FULL, MEMORY_FULL, GPU_FULL]
    assert [text for text in texts if is_lost_peer(XGBoostError(text))] == [PEER_DIED]
    assert not is_lost_peer(ValueError(PEER_DIED))


def test_a_partys_bad_label_is_not_a_lost_server():
    texts = [SERVER_DIED, BAD_LABEL, BAD_LABEL_OF_A_PARTY]
    assert [text for text in texts if is_lost_server(XGBoostError(text))] == [SERVER_DIED]


@pytest.mark.parametrize(
    ("text", "reason", "words"),
    [
        (BAD_LABEL, Reason.XGBOOST_ERROR, "rank 3: Check failed: valid: base_score must be in (0,1) for the"),
        (BAD_LABEL_OF_A_PARTY, Reason.XGBOOST_ERROR, "rank 3: label must be in (0, 1)"),
        (DISK_FULL, Reason.SCRATCH_FULL, "Raise resources.scratch"),
        (GPU_FULL, Reason.OUT_OF_GPU_MEMORY, "Rank 3 ran out of GPU memory"),
    ],
    ids=["label", "party's label", "disk", "GPU"],
)
def test_an_error_that_would_recur_fails_the_job(text, reason, words):
    failure = failure_of(XGBoostError(text), 3)
    assert failure.reason == reason
    assert words in failure.message
    assert "Stack trace" not in failure.message


CUDA_ERROR = nccl.failure("unhandled cuda error (run with NCCL_DEBUG=INFO for details).  CUDA error: ")
TOO_OLD = (
    f"{SOURCE}/src/common/error_msg.cc:85: Check failed: minor >= 21 (18 vs. 21) : NCCL version too old: "
)


@pytest.mark.parametrize(
    ("text", "reason", "words"),
    [
        (nccl.FAILED_TO_LOAD, Reason.NO_USABLE_GPU, "install the `gpu` extra"),
        (TOO_OLD, Reason.NO_USABLE_GPU, "install the `gpu` extra"),
        (nccl.SAME_DEVICE, Reason.NO_USABLE_GPU, "a GPU of its own"),
        (
            nccl.failure("invalid usage (run with NCCL_DEBUG=WARN for details)."),
            Reason.NO_USABLE_GPU,
            "NCCL_*",
        ),
        (f"{CUDA_ERROR}cudaErrorInsufficientDriver", Reason.NO_USABLE_GPU, "update the driver"),
        (f"{CUDA_ERROR}cudaErrorMemoryAllocation", Reason.OUT_OF_GPU_MEMORY, "lower max_bin"),
    ],
    ids=["not loaded", "too old", "same device", "invalid usage", "driver", "memory"],
)
def test_an_error_of_nccl_that_would_recur_is_no_lost_peer(text, reason, words):
    error = XGBoostError(text + TRACE)
    failure = failure_of(error, 3)
    assert (is_lost_peer(error), failure.reason) == (False, reason)
    assert words in failure.message


def test_a_fault_of_the_gpu_crashes_its_worker_and_one_of_the_network_is_a_lost_peer():
    damaged = XGBoostError(f"{CUDA_ERROR}cudaErrorECCUncorrectable")
    assert (is_lost_peer(damaged), failure_of(damaged, 3)) == (False, None)
    for text in nccl.SYSTEM_ERROR, nccl.failure("remote process exited or there was a network error."):
        assert is_lost_peer(XGBoostError(text))


FULL_POOL = type("OutOfMemoryError", (MemoryError,), {"__module__": "cupy.cuda.memory"})
CUPY_ERROR = type("CUDARuntimeError", (RuntimeError,), {"__module__": "cupy_backends.cuda.api.runtime"})


def reported_after(error):
    """What a rank tells its tracker when its task raises this."""
    rank = Mock(_rank=3, **{"_serve.side_effect": error})
    Rank._run_task(rank)
    return Failure.model_validate_json(rank._tracker.ask.call_args.args[1])


@pytest.mark.parametrize(
    "error",
    [FULL_POOL("Out of memory allocating 8 bytes"), CUPY_ERROR("cudaErrorMemoryAllocation: out of memory")],
    ids=["its own pool", "the asynchronous pool"],
)
def test_cupy_fails_the_job_when_it_cannot_allocate(error):
    assert reported_after(error).reason == Reason.OUT_OF_GPU_MEMORY


@pytest.mark.parametrize("error", [CUPY_ERROR("cudaErrorECCUncorrectable"), RuntimeError("no new thread")])
def test_any_other_runtime_error_crashes_the_worker(error):
    with pytest.raises(type(error)):
        reported_after(error)


@pytest.mark.parametrize("error", [XGBoostError(MEMORY_FULL), MemoryError()])
def test_a_lack_of_host_memory_is_left_to_crash_the_worker(error):
    assert failure_of(error, 3) is None


@pytest.mark.parametrize("text", [PEER_DIED, SEVERED], ids=["peer died", "severed"])
def test_a_broken_connection_never_fails_the_job_wherever_it_is_noticed(text):
    assert failure_of(XGBoostError(text), 3) is None
