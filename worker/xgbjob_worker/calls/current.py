"""The call that this process is making, for `xgbjob.load_run` to find."""

import threading
from dataclasses import dataclass, field

from xgbjob_api.run import Logbook


@dataclass
class CallContext:
    """What a remote function knows of its run, and what it has logged there."""

    run: tuple[str, str] | None = None
    """The experiment and the name of the run that was open at `submit`."""
    logbook: Logbook = field(default_factory=Logbook)
    """It leaves with the answer, so an attempt that is lost has logged nothing."""
    lock: threading.Lock = field(default_factory=threading.Lock)


call: CallContext | None = None
