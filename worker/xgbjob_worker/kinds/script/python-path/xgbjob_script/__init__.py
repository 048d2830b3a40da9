"""A communicator, checkpoints and progress reports for a script of your own. Every script can import this.

    import xgbjob_script

    with xgbjob_script.communicator():
        booster = xgbjob_script.train(params, xgboost.DMatrix(rows, labels), 500)

It runs in your image, so it needs only Python 3.9 and XGBoost 2.1. Outside a job it trains alone.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xgboost
from xgboost import collective

from . import agent
from .boosting import Boosting
from .calls import TrainCall

__all__ = ["communicator", "train"]


@contextlib.contextmanager
def communicator() -> Iterator[int]:
    """Joins the job's other processes, and gives this one's rank. Build matrices inside it.

    A script may open one after another, in any of its programs, if all processes do so in the same order.
    """
    if "DMLC_TRACKER_URI" not in os.environ or os.environ.get("DMLC_NUM_WORKER") == "1":
        yield 0
        return
    with (
        _tracker() as tracker,
        collective.CommunicatorContext(**tracker, dmlc_task_id=os.environ["DMLC_TASK_ID"]),
    ):
        yield collective.get_rank()


@contextlib.contextmanager
def _tracker() -> Iterator[dict[str, Any]]:
    """Gives the address of a rabit tracker. One serves one communicator, so the agents start one for each."""
    if not agent.in_job():
        port = int(os.environ["DMLC_TRACKER_PORT"])
        yield {"dmlc_tracker_uri": os.environ["DMLC_TRACKER_URI"], "dmlc_tracker_port": port}
        return
    with (agent.rpc_folder() / f"communicator-{agent.rank()}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RuntimeError(
                f"Rank {agent.rank()} opens two communicators at once, so it is not known which of the other "
                "ranks' programs belongs to which: run them one after the other"
            ) from None
        try:
            yield agent.ask("tracker", rank=agent.rank())
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # A forked child may still have the file open.


def train(
    params: Any,
    dtrain: xgboost.DMatrix,
    num_boost_round: int = 10,
    *,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    **options: Any,
) -> xgboost.Booster:
    """`xgboost.train`, which goes on from this call's newest checkpoint."""
    home = checkpoint_dir or os.environ.get("XGBJOB_CHECKPOINT_DIR")
    call = TrainCall(params, dtrain, num_boost_round, **options)
    boosting = Boosting(call, Path(home).absolute() if home else None)
    # XGBoost checks the arguments, makes the booster and cleans it up, but can only count rounds from 0.
    booster = xgboost.train(
        params,
        dtrain,
        0,
        evals=call.evals,
        xgb_model=call.xgb_model,
        verbose_eval=False,
        callbacks=[boosting],
    )
    if call.evals_result is not None:
        call.evals_result.update(boosting.history)
    return booster
