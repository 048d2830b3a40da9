"""The job's side of `Nccl`. It wraps XGBoost's public calls, so the code under test knows nothing of it.

Rabit carries the sums. What it copies is how NCCL waits, which `xgbjob_worker/rank/nccl.py` describes.
"""

import json
import os
import sys
import threading
import time
import weakref
from pathlib import Path

FOLDER = Path(os.environ["FAKE_NCCL"])
PLAN = json.loads((FOLDER / "plan.json").read_text())
devices = weakref.WeakKeyDictionary()
on_gpu = broken = False


def spin(until=float("inf")):
    """Takes a tenth of a CPU, which is plenty to pass for work."""
    while time.monotonic() < until:
        busy_until = time.thread_time() + 0.01
        while time.thread_time() < busy_until:
            pass
        time.sleep(0.09)


def hang():
    """A thread spins, the caller polls, and no socket is involved. Without a GPU, it is a deadlock."""
    if on_gpu:
        threading.Thread(target=spin, daemon=True).start()
    while True:
        time.sleep(0.1)


def reach(place):
    """Does what the plan has for this rank here."""
    from xgboost import collective, core

    for number, fault in enumerate(PLAN["faults"] if collective.is_distributed() else ()):
        if (fault["at"], fault["rank"]) != (place, collective.get_rank()):
            continue
        if (done := len(list(FOLDER.glob(f"fault-{number}-*")))) < fault.get("times", 1):
            (FOLDER / f"fault-{number}-{done}").touch()
            match fault["do"]:
                case "hang":
                    hang()
                case "work":
                    spin(time.monotonic() + fault["seconds"])
                case "sleep":
                    time.sleep(fault["seconds"])
                case "wait":
                    threading.Event().wait()
                case "raise":
                    while not (FOLDER / f"round-{1 - fault['rank']}-{place}").exists():
                        time.sleep(0.01)  # The first time, its peer must be inside the call too.
                    global broken
                    broken = fault.get("blocks_leaving", False)
                    raise core.XGBoostError(fault["text"])
            return


def wrap(owner, name=None):
    """Replaces a method, by default that of the function's name. The function gets the original first."""

    def replace(function):
        original = getattr(owner, method := name or function.__name__)
        setattr(owner, method, lambda *arguments, **options: function(original, *arguments, **options))
        return function

    return replace


def with_device(config, device):
    parsed = json.loads(config)
    parsed["learner"]["generic_param"]["device"] = device
    return json.dumps(parsed)


def install():
    from xgboost import collective
    from xgboost.core import Booster, DataIter, QuantileDMatrix, XGBoostError

    @wrap(Booster, "__init__")
    @wrap(Booster, "set_param")
    def on_cpu(original, booster, params=None, *arguments, **options):
        if isinstance(params, dict) and "device" in params:
            global on_gpu
            on_gpu |= params["device"] != "cpu"
            devices[booster], params = params["device"], params | {"device": "cpu"}
        original(booster, params, *arguments, **options)

    @wrap(Booster)
    def save_config(original, booster):
        return with_device(original(booster), devices.get(booster, "cpu"))

    @wrap(Booster)
    def load_config(original, booster, config):
        original(booster, with_device(config, "cpu"))

    @wrap(QuantileDMatrix, "__init__")
    def build(original, matrix, *arguments, **options):
        reach("build")
        original(matrix, *arguments, **options)

    @wrap(DataIter)
    def _next_wrapper(original, *arguments):
        if not (more := original(*arguments)):
            reach("sketch")
        return more

    @wrap(Booster)
    def update(original, booster, rows, index, *arguments, **options):
        place = "connect" if rows.num_col() == 1 else index
        (FOLDER / f"round-{collective.get_rank()}-{place}").touch()
        reach(place)
        try:
            original(booster, rows, index, *arguments, **options)
        except XGBoostError as error:
            if "/collective/" in str(error):
                hang()
            raise

    @wrap(collective)
    def finalize(original):
        hang() if broken else original()


class XGBoostHook:
    """It leaves importing XGBoost to the processes that do so anyway."""

    def find_spec(self, name, *_):
        if name == "xgboost.training":
            install()


def on_audit(name, arguments):
    if name == "open" and str(arguments[0]).endswith(".parquet"):
        (FOLDER / f"reader-{os.getpid()}").touch()


if PLAN["then"]:
    exec(Path(PLAN["then"], "sitecustomize.py").read_text(), {})
sys.meta_path.insert(0, XGBoostHook())
sys.addaudithook(on_audit)
