"""What a rank says of the driver, and which CUDA each way of installing brings."""

import ctypes
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import xgboost
from packaging.requirements import Requirement

from xgbjob_worker.errors import JobError
from xgbjob_worker.rank import cuda, device

ROOT = Path(__file__).parents[3]
CLOSED = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 22:23:56 UTC 2024\n"
OPEN = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build\n"


@pytest.mark.parametrize(
    ("built", "runs", "module", "words"),
    [
        (
            13,
            12040,
            CLOSED,
            "580 or later, but finds driver 550.54.15, for CUDA 12.4. Upgrade the driver, or use",
        ),
        (12, 11080, None, "525 or later, but finds a driver, for CUDA 11.8. Upgrade the driver."),
        (12, 13000, OPEN, "and finds driver 580.65.06, for CUDA 13.0. Check that the pod has the GPU"),
        (13, None, None, "580 or later, but finds none (libcuda.so.1)"),
        (None, 13000, OPEN, "built without CUDA"),
    ],
)
def test_the_driver_that_is_needed_and_the_one_that_is_found(
    tmp_path, monkeypatch, built, runs, module, words
):
    def load(_):
        if runs is None:
            raise OSError
        return SimpleNamespace(cuDriverGetVersion=lambda into: setattr(into._obj, "value", runs))

    monkeypatch.setattr(ctypes, "CDLL", load)
    monkeypatch.setattr(xgboost, "build_info", lambda: {"USE_CUDA": bool(built), "CUDA_VERSION": [built, 9]})
    monkeypatch.setattr(cuda, "KERNEL_MODULE", tmp_path / "version")
    if module:
        cuda.KERNEL_MODULE.write_text(module)
    assert words in cuda.describe_driver()


def test_a_cupy_for_another_cuda_is_not_taken_for_a_lack_of_memory(monkeypatch):
    cupy = Mock(__spec__=Mock())
    cupy.cuda.Device.side_effect = RuntimeError("cudaErrorInsufficientDriver")
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(device, "_fit_one_round", Mock())
    monkeypatch.setattr(device, "device_of", lambda _: "cuda:0")
    with pytest.raises(JobError, match=r"cupy-cuda1\dx.*cudaErrorInsufficientDriver") as caught:
        device.claim_gpu(0)
    assert caught.value.reason == "NoUsableGPU"


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.14"])
def test_the_gpu_extra_pairs_xgboost_and_cupy_of_one_cuda(python):
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["gpu"]
    wanted = {r.name: r for r in map(Requirement, extra) if r.marker.evaluate({"python_version": python})}
    wheels = {"3.2.0": 12, "3.3.0": 12, "3.4.0": 13, "3.5.0": 13}
    [built] = {wheels[release] for release in wanted.pop("xgboost").specifier.filter(wheels)}
    assert list(wanted) == [f"cupy-cuda{built}x"]


@pytest.mark.parametrize(("flavor", "major"), [("gpu", 13), ("gpu-cuda12", 12)])
def test_a_gpu_image_pins_nccl_and_cupy_for_its_cuda(flavor, major):
    def lines(suffix):
        text = (ROOT / f"worker/requirements/{flavor}.{suffix}").read_text()
        return {line for line in text.splitlines() if not line.startswith("#")}

    pins = dict(line.split("==") for line in lines("txt"))
    assert {name for name in pins if "nccl" in name or "cupy" in name} == {
        f"nvidia-nccl-cu{major}",
        f"cupy-cuda{major}x",
    }
    assert {line for line in lines("in") if "==" in line} <= lines("txt"), "run `make constraints`"
