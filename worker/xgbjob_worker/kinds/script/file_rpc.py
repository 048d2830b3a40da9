"""Answers the modules that a script imports from us, which ask by leaving a file in a shared folder."""

import contextlib
import json
import logging
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from xgbjob_worker.errors import JobError
from xgbjob_worker.protocol import Dismissed
from xgbjob_worker.rank.tracker_client import Interrupted

log = logging.getLogger(__name__)

POLL_SECONDS = 0.05


class FileRpcServer:
    """Watches a folder on a thread, and turns each `*.question` file into an `*.answer` file."""

    def __init__(self, folder: Path, services: Mapping[str, Callable[..., Any]]) -> None:
        """A service takes the question's path, then its arguments."""
        self._folder = folder
        self._services = services
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="file-rpc", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _serve(self) -> None:
        with contextlib.suppress(Interrupted, Dismissed):
            while not self._closed.wait(POLL_SECONDS):
                for question in sorted(self._folder.glob("*.question")):
                    question.write_text(json.dumps(self._answer(question)))
                    question.rename(question.with_suffix(".answer"))

    def _answer(self, question: Path) -> dict[str, Any]:
        try:
            service, arguments = json.loads(question.read_text())
            return {"value": self._services[service](question, **arguments)}
        except (Interrupted, Dismissed):
            raise
        except Exception as error:  # The script would otherwise wait forever.
            if not isinstance(error, JobError):
                log.exception("The agent could not answer the script")
            return {"error": str(error)}
