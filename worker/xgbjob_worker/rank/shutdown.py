"""How a rank's process ends: any of its threads may end it, since the main one can be deep inside XGBoost."""

import logging
import os
import signal
import threading
from collections.abc import Callable
from typing import NoReturn

from xgbjob_api.protocol.launch import EXIT_DISMISSED, EXIT_TERMINATED
from xgbjob_worker import process
from xgbjob_worker.protocol import Dismissed

log = logging.getLogger(__name__)

EXIT_RESTART = 75
"""Asks the launcher for a fresh process."""
LEAVE_SIGNAL = signal.SIGUSR1
"""Like SIGTERM, but with no notice. The launcher sends it once another of the worker's ranks has ended."""

Duty = Callable[[], int]
"""The work of one thread. When it returns, the process exits with that code."""


class Shutdown:
    """Runs a rank's threads, and ends the process as the first of them ends. It also hears SIGTERM."""

    def __init__(
        self,
        rank: int,
        finish: Callable[[int, Dismissed | None], int],
        restart: Callable[[], NoReturn] | None,
    ) -> None:
        """`finish` cleans up, and may change the exit code. `restart` stands in for a missing launcher."""
        self.terminated = False
        """Whether SIGTERM or `LEAVE_SIGNAL` has come. Only the thread of `listen` writes it."""
        self._rank = rank
        self._finish = finish
        self._restart = restart
        self._exiting = threading.Lock()

    def start(self, duty: Duty) -> None:
        """Runs `duty` on a thread of its own."""
        threading.Thread(target=self.run, args=[duty], daemon=True).start()

    def run(self, duty: Duty) -> NoReturn:
        """Runs `duty` on this thread, and then ends the process."""
        dismissal = None
        try:
            code = duty()
        except Dismissed as error:
            if not self.terminated:
                log.info("%s", error)
            code, dismissal = EXIT_DISMISSED, error
        except SystemExit as crash:
            code = crash.code if isinstance(crash.code, int) else 1
        except BaseException:
            log.exception("Rank %d crashed", self._rank)
            code = 1
        with self._exiting:  # Never released: later threads wait here for the end.
            try:
                code = self._finish(code, dismissal)
                if code == EXIT_RESTART and self._restart and not self.terminated:
                    self._restart()
            except BaseException:
                log.exception("Rank %d crashed", self._rank)
                code = 1
            process.exit_now(EXIT_TERMINATED if self.terminated else code)

    def listen(self, on_signal: Callable[[int], None]) -> None:
        """Starts the thread that hears SIGTERM and `LEAVE_SIGNAL`. Call it on the main thread.

        Python runs handlers on the main thread only, between XGBoost's calls. The wakeup pipe hears at once.
        """
        heard, written = os.pipe()
        os.set_blocking(written, False)
        signal.set_wakeup_fd(written)
        numbers = signal.SIGTERM, LEAVE_SIGNAL
        for number in numbers:
            signal.signal(number, lambda *_: None)

        def wait() -> NoReturn:
            while True:
                if (number := os.read(heard, 1)[0]) in numbers:
                    self.terminated = True
                    on_signal(number)

        self.start(wait)
