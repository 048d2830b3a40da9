"""Lets a local job that asks for GPUs run on CPUs, with a collective that waits and fails as NCCL does."""

import json
from pathlib import Path

FAILED_TO_LOAD = (
    "[09:14:02] /__w/xgboost/xgboost/src/collective/nccl_stub.cc:81: Failed to load NCCL from path: "
    "`libnccl.so.2`. Error:\n  libnccl.so.2: cannot open shared object file: No such file or directory\n\n"
    "If XGBoost is installed from PyPI with pip, the error can fixed by:"
)
SAME_DEVICE = (
    "[09:14:02] /__w/xgboost/xgboost/src/collective/comm.cu:79: Check failed: n_uniques == root.World() "
    "(1 vs. 2) : Multiple processes within communication group running on same CUDA device is not supported. "
)


def failure(text):
    """An error of one of NCCL's calls. All texts here are taken from the source of XGBoost and NCCL."""
    return (
        "[09:14:02] /__w/xgboost/xgboost/src/collective/result.cc:83: [comm.cu:95|09:14:02]:\n\n"
        f"- [nccl_stub.cc:42|09:14:02]: NCCL failure: {text}"
    )


SYSTEM_ERROR = failure("unhandled system error (run with NCCL_DEBUG=INFO for details).")


class Nccl:
    """Run the job with `env`. Whenever a round loses a peer, the rank then spins in it for ever.

    A fault is a dict. It happens once, or so many `times`, to a `rank`, in a world of two:

    | key | values |
    | --- | --- |
    | `at` | `connect`, which is a communicator's first call; `build`; `sketch`; or a round's index |
    | `do` | `hang`; `work`, or `sleep`, for some `seconds`; `raise`, with a `text`; `wait`, to be killed |
    | `blocks_leaving` | whether, after `raise`, leaving the communicator hangs too |

    `then` is the folder of another `sitecustomize.py`.
    """

    def __init__(self, folder, *faults, then=None):
        self._folder = folder
        folder.mkdir(parents=True)
        (folder / "plan.json").write_text(json.dumps({"faults": faults, "then": then}))
        self.env = {"PYTHONPATH": str(Path(__file__).parent), "FAKE_NCCL": str(folder)}
        self.env["CUDA_VISIBLE_DEVICES"] = "0,1"

    def count(self, fault):
        """How often the fault with this index has begun."""
        return len(list(self._folder.glob(f"fault-{fault}-*")))

    def is_inside(self, rank, rounds):
        """Whether a rank has begun the round after so many."""
        return (self._folder / f"round-{rank}-{rounds}").exists()

    @property
    def readers(self):
        """The processes that have opened an input file."""
        return {int(path.name.partition("-")[2]) for path in self._folder.glob("reader-*")}
