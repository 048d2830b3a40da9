"""SageMaker's host names, configuration files and `SM_*` variables."""

import json
import logging
import os
import socket
from typing import Any

from xgbjob_worker.kinds.script import conventions
from xgbjob_worker.kinds.script.conventions import ScriptContext
from xgbjob_worker.kinds.script.messages import ScriptHost

GROUP = "homogeneousCluster"
_OWN_HOSTS = "# The job's hosts\n"
_ALSO_VARIABLES = (
    *("hosts", "current_host", "network_interface_name", "resource_config", "input_data_config", "is_hetero"),
    *("current_instance_type", "current_instance_group", "current_instance_group_hosts", "instance_groups"),
    *("instance_groups_dict", "distribution_instance_groups", "num_cpus", "num_gpus", "num_neurons"),
    *("user_entry_point", "module_name", "framework_module", "log_level", "module_dir", "model_dir"),
    *("input_dir", "input_config_dir", "output_dir", "output_data_dir", "output_intermediate_dir"),
)
"""The keys of `SM_TRAINING_ENV` that have a variable of the same name."""


def prepare(context: ScriptContext, hosts: list[ScriptHost], process: int) -> dict[str, str]:
    """Writes SageMaker's configuration files, and returns its variables."""
    whole = _training_env(context, _name_hosts(context, hosts))
    files = {
        "hyperparameters": {key: _stored(value) for key, value in context.script.hyperparameters.items()},
        "resourceconfig": whole["resource_config"],
        "inputdataconfig": whole["input_data_config"],
    }
    for name, content in files.items():
        (context.folders.config / f"{name}.json").write_text(json.dumps(content))
    values = {key: whole[key] for key in _ALSO_VARIABLES} | {
        "hps": whole["hyperparameters"],
        "framework_params": whole["additional_framework_parameters"],
        "channels": sorted(context.script.channels),
        "user_args": conventions.arguments(context.script),
        "training_env": whole,
    }
    values |= {f"channel_{name}": folder for name, folder in whole["channel_input_dirs"].items()}
    values |= {f"hp_{key}": value for key, value in whole["hyperparameters"].items()}
    return {f"SM_{key.upper()}": _variable(value) for key, value in values.items()} | {
        "SAGEMAKER_BASE_DIR": str(context.folders.home),
        "TRAINING_JOB_NAME": context.job_name,
    }


def _name_hosts(context: ScriptContext, hosts: list[ScriptHost]) -> list[str]:
    """Gives each host a name that resolves, and returns the names by index.

    With no /etc/hosts to write, they are loopback addresses, which sort as the indexes do.
    """
    if not context.folders.in_pod:
        return [f"127.0.{100 + index // 100}.{100 + index % 100}" for index in range(len(hosts))]
    addresses = {f"algo-{number}": host.address for number, host in enumerate(hosts, 1)}
    kubelets = context.folders.hosts.read_text().partition(_OWN_HOSTS)[0].rstrip()
    ours = "".join(f"{address}\t{name}\n" for name, address in addresses.items())
    context.folders.hosts.write_text(f"{kubelets}\n{_OWN_HOSTS}{ours}")  # In place, since it is mounted.
    return list(addresses)


def _training_env(context: ScriptContext, names: list[str]) -> dict[str, Any]:
    """The content of `SM_TRAINING_ENV`."""
    script, folders, hosts, host = context.script, context.folders, sorted(names), names[context.index]
    interface = "eth0" if folders.in_pod else socket.if_indextoname(1)
    group = {"instance_group_name": GROUP, "instance_type": "local", "hosts": hosts}
    entry_point = next((word for word in script.command if word.endswith((".py", ".sh"))), script.command[0])
    hyperparameters = conventions.hyperparameters(script)
    return {
        "job_name": context.job_name,
        "hosts": hosts,
        "current_host": host,
        "master_hostname": hosts[0],
        "is_master": host == hosts[0],
        "network_interface_name": interface,
        "resource_config": {
            "hosts": hosts,
            "current_host": host,
            "network_interface_name": interface,
            "current_instance_type": "local",
            "current_group_name": GROUP,
            "instance_groups": [group],
        },
        "current_instance_type": "local",
        "current_instance_group": GROUP,
        "current_instance_group_hosts": hosts,
        "instance_groups": [GROUP],
        "instance_groups_dict": {GROUP: group},
        "distribution_instance_groups": [],
        "distribution_hosts": [],
        "is_hetero": False,
        "num_cpus": context.threads or os.cpu_count(),
        "num_gpus": context.gpus,
        "num_neurons": 0,
        "hyperparameters": hyperparameters,
        "additional_framework_parameters": {
            key: value for key, value in script.hyperparameters.items() if key not in hyperparameters
        },
        "user_entry_point": entry_point,
        "module_name": entry_point.removesuffix(".py"),
        "framework_module": None,
        "log_level": logging.INFO,
        "input_data_config": _input_data_config(context),
        "channel_input_dirs": {name: str(folders.data / name) for name in script.channels},
        "module_dir": str(folders.code),
        "model_dir": str(folders.model),
        "input_dir": str(folders.data.parent),
        "input_config_dir": str(folders.config),
        "output_dir": str(folders.output),
        "output_data_dir": str(folders.output_data),
        "output_intermediate_dir": str(folders.output_intermediate),
    }


def _input_data_config(context: ScriptContext) -> dict[str, dict[str, str]]:
    distributions = {"Replicated": "FullyReplicated", "Sharded": "ShardedByS3Key"}
    return {
        name: {
            "TrainingInputMode": "File",
            "S3DistributionType": distributions[channel.distribution],
            "RecordWrapperType": "None",
            **({"ContentType": channel.content_type} if channel.content_type else {}),
        }
        for name, channel in context.script.channels.items()
    }


def _stored(value: Any) -> str:
    """Spells a value for hyperparameters.json, whose texts AWS's toolkit reads as JSON where it can."""
    if isinstance(value, str):
        try:
            json.loads(value)
        except ValueError:
            return value
    return json.dumps(value)


def _variable(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
