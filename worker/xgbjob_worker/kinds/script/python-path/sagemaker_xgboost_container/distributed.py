"""`rabit_run`. The agents find out which hosts have data, and start the communicator's tracker."""

from __future__ import annotations

import contextlib
import socket
import sys
from collections.abc import Callable, Sequence
from typing import Any

from xgboost import collective

from xgbjob_script import agent

from . import data_utils


def wait_hostname_resolution(sm_hosts: Sequence[str]) -> None:
    for host in sm_hosts:
        socket.getaddrinfo(host, None)


def rabit_run(
    exec_fun: Callable[..., Any],
    args: dict[str, Any],
    include_in_training: bool,
    hosts: Sequence[str],
    current_host: str,
    first_port: int | None = None,
    second_port: int | None = None,
    max_connect_attempts: int | None = None,
    connect_retry_timeout: int = 10,
    update_rabit_args: bool = False,
) -> None:
    """Calls `exec_fun(**args)` in one communicator of the hosts that have data. The others exit with 0.

    Every host must call this. The ports and the retries are accepted, and not needed.
    """
    joined = agent.ask("communicator", has_data=bool(include_in_training), columns=data_utils.widest())
    if not joined["size"]:
        raise RuntimeError("No host has training data: check the channel's files and their content type")
    if not include_in_training:
        print(f"{current_host} has no training data, and sits out", flush=True)
        sys.exit(0)
    data_utils.widen(joined["columns"])
    if update_rabit_args:
        args["is_master"] = joined["rank"] == 0
    together = collective.CommunicatorContext(**joined["rabit"], dmlc_task_id=f"{joined['rank']:06d}")
    with together if joined["size"] > 1 else contextlib.nullcontext():
        exec_fun(**args)
