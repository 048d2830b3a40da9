"""`xgbjob-host`: the first process in the pod of a remote function."""

import gc
import os
import signal
import socket
import sys

from xgbjob_api.base import Record
from xgbjob_api.protocol.function_host import HOST_PORT, HostLaunch
from xgbjob_api.protocol.launch import EXIT_TERMINATED


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(EXIT_TERMINATED))
    launch = HostLaunch.from_environment(os.environ)
    family = socket.AF_INET6 if ":" in launch.host else socket.AF_INET
    # The first order queues here during the imports, and is not left to the operator's next try.
    listener = socket.create_server((launch.host, HOST_PORT), family=family)
    gc.disable()
    from xgbjob_worker.kinds.function.host import Host

    _build(Record)
    gc.freeze()  # Collections in the children would otherwise write to, and so copy, the shared pages.
    gc.enable()
    Host(listener, launch).run()


def _build(kind: type[Record]) -> None:
    """Models are compiled on first use, which would be in every call."""
    for model in kind.__subclasses__():
        model.model_rebuild()
        _build(model)
