"""How much memory and scratch disk a worker has, which decides how far its job can shrink."""

import contextlib
import shutil
from pathlib import Path

from xgbjob_api.protocol.launch import WorkerLaunch
from xgbjob_api.quantity import size_of
from xgbjob_api.sizing import Room
from xgbjob_api.spec import Resources
from xgbjob_worker.rank.device import Device


def room_of(launch: WorkerLaunch, resources: Resources, device: Device) -> Room:
    """The room of a worker that has loaded nothing yet. Its pod's limit wins over the spec's."""
    gpu_memory = 0
    if device.has_cupy:
        import cupy

        _, gpu_memory = cupy.cuda.Device().mem_info
    return Room(
        memory=launch.memory or int(size_of(resources.memory)),
        gpu_memory=gpu_memory,
        scratch=int(size_of(resources.scratch)) or _free_when_empty(Path(launch.scratch)),
    )


def _free_when_empty(scratch: Path) -> int:
    """The disk's free bytes, and those of the rows that the worker still holds after a rank's restart."""
    held = 0
    with contextlib.suppress(FileNotFoundError):  # Another of its ranks is loading.
        for path in scratch.glob("rank-*/rows-*/*"):
            held += path.stat().st_size
    return shutil.disk_usage(scratch).free + held
