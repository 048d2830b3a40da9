"""The command and the variables that each of a worker's processes starts with."""

import os
import re
from dataclasses import dataclass
from typing import Any

from xgbjob_api.spec import Script
from xgbjob_worker.kinds.script import channels
from xgbjob_worker.kinds.script.folders import Folders
from xgbjob_worker.kinds.script.messages import ScriptHost


@dataclass(frozen=True)
class ScriptContext:
    """What a convention needs to know of the worker that a script starts on."""

    job_name: str
    script: Script
    folders: Folders
    index: int
    gpus: int
    threads: int | None
    """None if the manifest leaves the script all of the node's cores."""

    @property
    def processes(self) -> int:
        return self.script.processes(self.gpus)


def command(script: Script, variables: dict[str, str]) -> list[str]:
    """The script's command, followed by its hyperparameters."""
    words = script.command
    if script.convention == "kubeflow":  # The kubelet did this for Kubeflow's pods.
        ours = r"\$\((MASTER_ADDR|MASTER_PORT|WORLD_SIZE|RANK|WORKER_PORT|WORKER_ADDRS)\)"
        words = [re.sub(ours, lambda name: variables.get(name[1], name[0]), word) for word in words]
    return [*words, *arguments(script)]


def arguments(script: Script) -> list[str]:
    """The hyperparameters, as SageMaker spells them."""
    pairs = sorted(hyperparameters(script).items())
    return [word for key, value in pairs for word in ("-" * min(len(key), 2) + key, _as_argument(value))]


def hyperparameters(script: Script) -> dict[str, Any]:
    """The script's hyperparameters, without those that SageMaker keeps for itself."""
    reserved = "sagemaker_" if script.convention == "sagemaker" else ()
    return {key: value for key, value in script.hyperparameters.items() if not key.startswith(reserved)}


def _as_argument(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={item}" for key, item in sorted(value.items()))
    return "" if value is None else str(value)


def common_variables(context: ScriptContext, process: int) -> dict[str, str]:
    """The variables that a process gets under every convention."""
    script, folders = context.script, context.folders
    model, output = folders.results_of(process)
    variables = {
        "PYTHONUNBUFFERED": "1",
        "XGBJOB_CHECKPOINT_DIR": folders.checkpoints,
        "XGBJOB_MODEL_DIR": model,
        "XGBJOB_OUTPUT_DIR": output,
        "XGBJOB_DESK": folders.rpc,
        "XGBJOB_PROCESS": context.index * context.processes + process,
        "XGBJOB_WORKING_DIR": folders.code if script.has_code or script.convention == "sagemaker" else "",
        "XGBJOB_THREADS": max(1, context.threads // context.processes) if context.threads else "",
    }
    for name, channel in script.channels.items():
        own = channels.folder_of(channel, folders.data / name, process, context.processes)
        variables[f"XGBJOB_CHANNEL_{re.sub('[-.]', '_', name).upper()}"] = own
    return {name: str(value) for name, value in variables.items()}


def xgboost(context: ScriptContext, hosts: list[ScriptHost], process: int) -> dict[str, str]:
    """The `DMLC_*` variables with which XGBoost joins a communicator."""
    world, rabit = len(hosts) * context.processes, hosts[0].rabit
    variables = {
        "DMLC_TRACKER_URI": str(rabit["dmlc_tracker_uri"]),
        "DMLC_TRACKER_PORT": str(rabit["dmlc_tracker_port"]),
        # Ranks follow the task ids sorted as text.
        "DMLC_TASK_ID": str(context.index * context.processes + process).zfill(len(str(world - 1))),
        "DMLC_NUM_WORKER": str(world),
    }
    if context.processes > 1:  # Each process's own GPU comes first, so that `device: cuda` means that one.
        listed = "" if context.folders.in_pod else os.environ.get("CUDA_VISIBLE_DEVICES", "")
        gpus = listed.split(",") if listed else list(map(str, range(context.gpus)))
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[process:] + gpus[:process])
    return variables


def kubeflow(context: ScriptContext, hosts: list[ScriptHost], process: int) -> dict[str, str]:
    """The variables that Kubeflow's XGBoostJob gives its pods."""
    master, *workers = hosts
    variables = {
        "MASTER_ADDR": master.address,
        "MASTER_PORT": str(master.port),
        "WORLD_SIZE": str(len(hosts)),
        "RANK": str(context.index),
    }
    if workers:
        addresses = ",".join(worker.address for worker in workers)
        variables |= {"WORKER_PORT": str(workers[0].port), "WORKER_ADDRS": addresses}
    return variables
