"""The node's NVIDIA driver, and the one that the installed XGBoost needs."""

import ctypes
import re
from pathlib import Path

import xgboost

OLDEST_DRIVERS = {12: 525, 13: 580}
"""By CUDA's major version. Such a driver runs every minor version of it."""
LIBRARY = "libcuda.so.1"
KERNEL_MODULE = Path("/proc/driver/nvidia/version")


def describe_driver() -> str:
    """Says which driver XGBoost needs, which one it finds, and what to do about a difference."""
    build = xgboost.build_info()
    if not build.get("USE_CUDA"):
        return "It was built without CUDA: use the GPU image, or install the `gpu` extra."
    cuda = build["CUDA_VERSION"][0]
    needed = f"driver {OLDEST_DRIVERS[cuda]} or later" if cuda in OLDEST_DRIVERS else "a driver for that"
    needs, found = f"It was built for CUDA {cuda} and needs NVIDIA's {needed}", _driver_cuda()
    if found is None:
        return f"{needs}, but finds none ({LIBRARY}). Check the node's driver and the runtime class."
    finds = f"finds {_driver_name()}, for CUDA {found[0]}.{found[1]}"
    if found[0] >= cuda:
        return f"{needs}, and {finds}. Check that the pod has the GPU, and that the image is the GPU one."
    other = ", or use the CUDA 12 image (the chart's value workerImages.cuda)" if found[0] == 12 else ""
    return f"{needs}, but {finds}. Upgrade the driver{other}."


def _driver_cuda() -> tuple[int, int] | None:
    """The newest CUDA that the driver runs, or None if this process cannot load one."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL(LIBRARY).cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def _driver_name() -> str:
    try:
        number = re.search(r"Kernel Module.*?\s(\d{3,}(\.\d+)+)", KERNEL_MODULE.read_text())
    except OSError:
        number = None
    return f"driver {number[1]}" if number else "a driver"
