"""The CPU or GPU that a rank computes on."""

import json
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray
from xgboost.core import XGBoostError

from xgbjob_api.reasons import Reason
from xgbjob_worker.errors import JobError, gist
from xgbjob_worker.rank.cuda import describe_driver

POOL_SHARE = 0.9
"""How much of a GPU's memory its pool keeps between allocations."""


@dataclass(frozen=True)
class Device:
    """A CPU or a GPU, and the calls that differ between them."""

    name: str = "cpu"
    """As XGBoost's `device` parameter."""
    has_cupy: bool = False

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"

    @property
    def warnings(self) -> list[str]:
        if self.is_gpu and not self.has_cupy:
            return ["CuPy is not installed, so rows are binned on the CPU first: install the `gpu` extra."]
        return []

    def put(self, features: Any) -> Any:
        """Moves one dense batch to the device. XGBoost takes sparse ones from the host only."""
        if not (self.has_cupy and isinstance(features, np.ndarray) and features.size):
            return features
        import cupy

        return cupy.asarray(features)

    def use_async_pool(self) -> None:
        """Has CuPy, and XGBoost on this thread, allocate from CUDA's asynchronous pool, if there is one.

        Pages are allocated anew in every pass, so XGBoost's doc/tutorials/external_memory.rst asks for this.
        It has the setting since 3.2, and refuses it in a build with RMM (`XGBSetGlobalConfig` in c_api.cc).
        """
        if not self.has_cupy or xgboost.build_info().get("USE_RMM"):
            return
        import cupy

        runtime = cupy.cuda.runtime
        ordinal = runtime.getDevice()
        if runtime.deviceGetAttribute(runtime.cudaDevAttrMemoryPoolsSupported, ordinal):
            pool, (_, total) = runtime.deviceGetDefaultMemPool(ordinal), runtime.memGetInfo()
            runtime.memPoolSetAttribute(
                pool, runtime.cudaMemPoolAttrReleaseThreshold, int(total * POOL_SHARE)
            )
            cupy.cuda.set_allocator(cupy.cuda.malloc_async)
            xgboost.set_config(use_cuda_async_pool=True)

    def margins(self, booster: xgboost.Booster, features: Any, base: Any = None) -> NDArray[np.float32]:
        """The model's untransformed scores for one batch, starting from `base` or else its intercept."""
        base = self.put(base) if isinstance(features, np.ndarray) else base
        return self.predict(booster, features, predict_type="margin", base_margin=base)

    def predict(self, booster: xgboost.Booster, features: Any, **options: Any) -> NDArray[np.float32]:
        """Predicts one batch on the device, and returns the scores in host memory."""
        scores = booster.inplace_predict(self.put(features), validate_features=False, **options)
        return np.asarray(scores if isinstance(scores, np.ndarray) else scores.get())


def claim_gpu(ordinal: int) -> Device:
    """Makes a GPU this process's, once XGBoost has used it. Left to itself, it would fall back to the CPU."""
    name = f"cuda:{ordinal}"
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            used = device_of(_fit_one_round(name))
        cause = str(caught[0].message) if caught else f"it chose {used}"
    except XGBoostError as error:
        used, cause = None, str(error)
    if used != name:
        raise JobError(
            Reason.NO_USABLE_GPU,
            f"resources.gpu asks for a GPU, but XGBoost {xgboost.__version__} cannot use {name}. "
            f"{describe_driver()} XGBoost says: {gist(cause)}",
        )
    if has_cupy := find_spec("cupy") is not None:
        _start_cupy(ordinal)
    return Device(name, has_cupy)


def _start_cupy(ordinal: int) -> None:
    """Makes the GPU CuPy's too, which fails if CuPy was built for a newer CUDA than the driver's."""
    try:
        import cupy

        cupy.cuda.Device(ordinal).use()
    except (ImportError, RuntimeError) as error:
        raise JobError(
            Reason.NO_USABLE_GPU,
            f"XGBoost can use cuda:{ordinal}, but CuPy cannot. Install the CuPy for XGBoost's CUDA, which is "
            f"cupy-cuda{xgboost.build_info()['CUDA_VERSION'][0]}x. CuPy says: {gist(error)}",
        ) from error


def _fit_one_round(device: str) -> xgboost.Booster:
    ones = np.ones(2, np.float32)
    rows = xgboost.DMatrix(ones[:, None], ones, nthread=1)
    booster = xgboost.Booster({"base_score": 0.5, "device": device, "fail_on_invalid_gpu_id": True}, [rows])
    booster.update(rows, 0)
    return booster


def device_of(booster: xgboost.Booster) -> str:
    """The device that XGBoost has really chosen for a booster."""
    return str(json.loads(booster.save_config())["learner"]["generic_param"]["device"])
