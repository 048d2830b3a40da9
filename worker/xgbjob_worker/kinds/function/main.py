"""`xgbjob-host`: the first process in the pod of a remote function."""

import os
import signal
import sys

from xgbjob_api.base import Record
from xgbjob_api.protocol.function_host import HOST_PORT, HostLaunch
from xgbjob_api.protocol.launch import EXIT_TERMINATED
from xgbjob_worker import http, logs, process


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(EXIT_TERMINATED))
    launch = HostLaunch.from_environment(os.environ)
    # The first request queues here during the imports, and is not left to the operator's next try.
    listener = http.listen(launch.host, HOST_PORT)
    with process.preloading():
        import xgbjob_worker.kinds.function.task
        import xgbjob_worker.kinds.function.tracker  # noqa: F401 (each call would import these otherwise)
        from xgbjob_worker.commands import tracker, worker
        from xgbjob_worker.kinds.function.host import FunctionHost

        _compile_models(Record)
    logs.start()
    FunctionHost(listener, launch, run_tracker=tracker.run, run_worker=worker.run).run()


def _compile_models(base: type[Record]) -> None:
    """Compiles all pydantic models below `base`. Left to their first use, it would happen in every call."""
    for model in base.__subclasses__():
        model.model_rebuild()
        _compile_models(model)
