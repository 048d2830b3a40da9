"""Holds each node to a part of a core, with a cgroup of its own below the caller's. It needs cgroup v1.

So a survivor never gains the CPU time of a lost worker, and several jobs fit on a small machine.
"""

import contextlib
import os
import re
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from tests.runtime.spot_nodes import NODE_VARIABLE

CONTROLLER = Path("/sys/fs/cgroup/cpu")
_PREFIX, _CPU = "PREEMPTION_CGROUP", "PREEMPTION_CPU"


def is_available() -> bool:
    return os.access(CONTROLLER / "cpu.cfs_quota_us", os.W_OK)


@contextlib.contextmanager
def cgroups(cpu: float) -> Iterator[dict[str, str]]:
    """Yields the variables that `join` needs in the pods of one run, and then removes their cgroups."""
    (own,) = re.findall(r"[:,]cpu(?:,\w+)*:/(.*)", Path("/proc/self/cgroup").read_text())
    prefix = CONTROLLER / own / f"xgbjob-preemption-{uuid.uuid4().hex[:8]}"
    try:
        yield {_PREFIX: str(prefix), _CPU: str(cpu)}
    finally:
        for group in prefix.parent.glob(f"{prefix.name}-*"):
            while (group / "cgroup.procs").read_text():  # The run's processes are still dying.
                time.sleep(0.1)
            group.rmdir()


def join() -> None:
    """Puts this process under its node's quota. A worker calls it once it has imported its libraries.

    The rows are scaled down with the quota, but starting Python is not: that runs at the machine's speed.
    """
    (group := _own_group()).mkdir(exist_ok=True)
    period = int((group / "cpu.cfs_period_us").read_text())
    (group / "cpu.cfs_quota_us").write_text(str(round(period * float(os.environ[_CPU]))))
    (group / "cgroup.procs").write_text(str(os.getpid()))


def lift() -> None:
    """Frees this node of its quota until the next `join`."""
    (_own_group() / "cpu.cfs_quota_us").write_text("-1")


def _own_group() -> Path:
    return Path(f"{os.environ[_PREFIX]}-{os.environ[NODE_VARIABLE]}")
