"""What a rank must know of NCCL, through which XGBoost's calls on GPUs span the ranks.

It comes from XGBoost's source, in `src/collective/` of 3.2 to 3.5, and has not been seen on a GPU.

- The first collective call on a GPU loads NCCL, compares the ranks' devices, and polls every 20 ms until NCCL
  has connected (`NCCLComm` in comm.cu, `BusyWait` in nccl_stub.cc).
- An all-reduce waits on a thread of XGBoost's own, which spins in CUDA while the caller sleeps (`AsyncLaunch`
  in coll.cu). Only the exchange of sketches spins on the caller's thread (`NCCLComm::Block` in comm.cuh).
- Nothing but `dmlc_timeout` aborts a call. Even leaving the communicator waits for peers (`~NCCLComm`).
"""

import contextlib
import os
import re
import threading
from pathlib import Path

import numpy as np
import xgboost

_REMEDIES = {
    # nccl_stub.cc, for the library and for each symbol; then common.h and error_msg.cc in src/common.
    "Failed to load NCCL|Empty path for NCCL|not compiled with NCCL|NCCL version too old": (
        "Use the GPU image, or install the `gpu` extra, which brings the NCCL that XGBoost needs."
    ),
    # comm.cu, which compares the devices' UUIDs.
    "running on same CUDA device": (
        "Each rank needs a GPU of its own: do not share GPUs by time-slicing or MPS, and do not set "
        "NVIDIA_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES for the job."
    ),
    # `GetNcclResult` in nccl_stub.cc, with NCCL's name for the error. A lost peer has other names.
    "NCCL failure: invalid usage": (
        "Check the job's NCCL_* variables, and that all workers run one image. "
        "With NCCL_DEBUG=WARN in spec.env, the workers' logs say more."
    ),
    "(?s)NCCL failure: .*cudaError(InsufficientDriver|NoKernelImageForDevice|UnsupportedPtxVersion)": (
        "This NCCL does not suit the node's driver or GPU: update the driver, or use an image for its CUDA."
    ),
}


def remedy_for(error: BaseException) -> str | None:
    """What to do about an error which says that NCCL cannot work here at all. None for any other."""
    return next((remedy for words, remedy in _REMEDIES.items() if re.search(words, str(error))), None)


def connect(device: str) -> None:
    """Grows a stump on two made-up rows with all other ranks, which sets NCCL up and tries its calls.

    There is no work in it, so the clock can tell when it hangs.
    """
    rows = np.arange(2, dtype=np.float32)
    matrix = xgboost.DMatrix(rows[:, None], rows, nthread=1)
    params = {"base_score": 0.5, "max_depth": 1, "device": device, "nthread": 1}
    xgboost.Booster(params, [matrix]).update(matrix, 0)


class CallersClock:
    """Adds up the CPU time of the threads that call XGBoost: the main one, and those that it waits for.

    They spin while the GPU computes, and sleep while NCCL waits. The process as a whole spins either way.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._ticks: dict[int | None, int] = {}

    def update(self) -> float:
        """Looks at the threads, and returns `seconds`."""
        ticks = {}
        others = {thread.native_id for thread in threading.enumerate() if not thread.daemon}
        for thread in {os.getpid(), *others}:  # After a fork, Python may still give the parent's main thread.
            with contextlib.suppress(OSError):  # It has just ended.
                fields = Path(f"/proc/self/task/{thread}/stat").read_text().rpartition(")")[2].split()
                ticks[thread] = int(fields[11]) + int(fields[12])  # utime and stime, in proc(5).
        used = sum(max(0, now - self._ticks.get(thread, 0)) for thread, now in ticks.items())
        self._ticks = ticks
        self.seconds += used / os.sysconf("SC_CLK_TCK")
        return self.seconds
