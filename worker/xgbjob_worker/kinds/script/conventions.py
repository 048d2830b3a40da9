"""The command and the variables that each of a worker's processes starts with."""

import os
import re
from dataclasses import dataclass
from typing import Any

from xgbjob_api.spec import Script
from xgbjob_worker.kinds.script import channels
from xgbjob_worker.kinds.script.folders import Folders
from xgbjob_worker.kinds.script.messages import Host


@dataclass(frozen=True)
class Place:
    """One worker's."""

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
    words = script.command
    if script.convention == "kubeflow":  # The kubelet did this for Kubeflow's pods.
        ours = r"\$\((MASTER_ADDR|MASTER_PORT|WORLD_SIZE|RANK|WORKER_PORT|WORKER_ADDRS)\)"
        words = [re.sub(ours, lambda name: variables.get(name[1], name[0]), word) for word in words]
    return [*words, *arguments(script)]


def arguments(script: Script) -> list[str]:
    """The hyperparameters, as SageMaker spells them."""
    pairs = sorted(hyperparameters(script).items())
    return [word for key, value in pairs for word in ("-" * min(len(key), 2) + key, _spelled(value))]


def hyperparameters(script: Script) -> dict[str, Any]:
    """Without those that SageMaker keeps for itself."""
    reserved = "sagemaker_" if script.convention == "sagemaker" else ()
    return {key: value for key, value in script.hyperparameters.items() if not key.startswith(reserved)}


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={item}" for key, item in sorted(value.items()))
    return "" if value is None else str(value)


def everyones(place: Place, process: int) -> dict[str, str]:
    script, folders = place.script, place.folders
    model, output = folders.results_of(process)
    variables = {
        "PYTHONUNBUFFERED": "1",
        "XGBJOB_CHECKPOINT_DIR": folders.checkpoints,
        "XGBJOB_MODEL_DIR": model,
        "XGBJOB_OUTPUT_DIR": output,
        "XGBJOB_DESK": folders.desk,
        "XGBJOB_PROCESS": place.index * place.processes + process,
        "XGBJOB_WORKING_DIR": folders.code if script.has_code or script.convention == "sagemaker" else "",
        "XGBJOB_THREADS": max(1, place.threads // place.processes) if place.threads else "",
    }
    for name, channel in script.channels.items():
        own = channels.folder_of(channel, folders.data / name, process, place.processes)
        variables[f"XGBJOB_CHANNEL_{re.sub('[-.]', '_', name).upper()}"] = own
    return {name: str(value) for name, value in variables.items()}


def xgboost(place: Place, hosts: list[Host], process: int) -> dict[str, str]:
    world, rabit = len(hosts) * place.processes, hosts[0].rabit
    variables = {
        "DMLC_TRACKER_URI": str(rabit["dmlc_tracker_uri"]),
        "DMLC_TRACKER_PORT": str(rabit["dmlc_tracker_port"]),
        # Ranks follow the task ids sorted as text.
        "DMLC_TASK_ID": str(place.index * place.processes + process).zfill(len(str(world - 1))),
        "DMLC_NUM_WORKER": str(world),
    }
    if place.processes > 1:  # Each process's own GPU comes first, so that `device: cuda` means that one.
        listed = "" if place.folders.in_pod else os.environ.get("CUDA_VISIBLE_DEVICES", "")
        gpus = listed.split(",") if listed else list(map(str, range(place.gpus)))
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[process:] + gpus[:process])
    return variables


def kubeflow(place: Place, hosts: list[Host], process: int) -> dict[str, str]:
    master, *workers = hosts
    variables = {
        "MASTER_ADDR": master.address,
        "MASTER_PORT": str(master.port),
        "WORLD_SIZE": str(len(hosts)),
        "RANK": str(place.index),
    }
    if workers:
        addresses = ",".join(worker.address for worker in workers)
        variables |= {"WORKER_PORT": str(workers[0].port), "WORKER_ADDRS": addresses}
    return variables
