"""What a rank that trains has left for loading a second shard. A pod that goes over a limit is killed."""

import shutil
from pathlib import Path

from xgbjob_api.sizing import Workload, figure, loading_bytes
from xgbjob_worker.rank.heartbeat import peak_memory

SCRATCH_SHARE = 0.9
"""Of a rank's limit. A spool notices that it is full only after it has written a batch."""


class NoRoomError(Exception):
    """The rank cannot load while it trains."""


def free_scratch(folder: Path, limit: int | None) -> int:
    """The bytes that a second shard may take. Of a disk that is shared with others, it leaves half."""
    if limit is None:
        return shutil.disk_usage(folder).free // 2
    used = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return max(0, int(SCRATCH_SHARE * limit) - used)


def require_memory(memory: float, workload: Workload, ranks: int) -> None:
    """Raises NoRoomError unless a load fits on top of the most that this rank has held."""
    if memory and peak_memory() + loading_bytes(workload, ranks) > memory:
        raise NoRoomError(f"a rank's memory, {figure(memory)}, is too little for both")
