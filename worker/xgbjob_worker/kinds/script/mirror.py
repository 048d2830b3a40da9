"""Copies a worker's checkpoint folder to the tracker while the script runs, and back before it starts.

Files go in the order in which they were written, and removals last, so that the copy is at any moment
much like a folder that the script has had.
"""

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from xgbjob_worker.kinds.script.folders import files_in
from xgbjob_worker.kinds.script.messages import MAX_FILE_BYTES
from xgbjob_worker.protocol import Dismissed
from xgbjob_worker.rank.process_group import STORE_SECONDS
from xgbjob_worker.rank.tracker_client import Interrupted, TrackerClient, route

POLL_SECONDS = 0.5
REST_SECONDS = 0.05
"""A file that changes within this time is still being written."""
MAX_OPEN_FILES = 200
UNFINISHED = (".tmp", ".part", ".sagemaker-ignore")

Stamp = tuple[int, int, int]
"""Tells one version of a file from another: its time, its inode and its size."""


class CheckpointMirror:
    """Keeps one worker's checkpoint folder and the tracker's copy alike, for one start of the script."""

    def __init__(self, tracker: TrackerClient, folder: Path, longest_pause: float) -> None:
        self._tracker = tracker
        self._folder = folder
        self._longest_pause = longest_pause
        self._stored: dict[str, Stamp] = {}
        self._refused: set[str] = set()
        self._stopping = threading.Event()
        self._follower: threading.Thread | None = None

    def restore(self, wanted: Callable[[], bool]) -> None:
        """Fills the empty folder. The files' times are a second apart, so a script can tell the newest."""
        names = json.loads(self._ask("checkpoint_names", wanted))
        for moment, name in enumerate(names, int(time.time()) - len(names)):
            (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._ask("checkpoint_read", wanted, name=name))
            os.utime(path, (moment, moment))
            self._stored[name] = _stamp(path.stat())

    def follow(self) -> None:
        """Begins to send changes in the background."""
        self._follower = threading.Thread(target=self._follow, name="mirror", daemon=True)
        self._follower.start()

    def finish(self) -> None:
        """Passes on the last changes, once the script has stopped."""
        self._stopping.set()
        if self._follower:
            self._follower.join()
            self._sync()

    def _follow(self) -> None:
        """Sends changes until told to stop. A slow store gets fewer copies, which spares the network."""
        pause = POLL_SECONDS
        with contextlib.suppress(Dismissed, Interrupted):
            while not self._stopping.wait(pause):
                began = time.monotonic()
                self._sync()
                pause = min(max(POLL_SECONDS, 4 * (time.monotonic() - began)), self._longest_pause)

    def _sync(self) -> None:
        """Sends the files that have changed, then deletes those that are gone."""
        stamps = self._scan()
        changed = sorted(
            (name for name in stamps if stamps[name] != self._stored.get(name)), key=stamps.__getitem__
        )
        sent = sum(
            self._send(changed[at : at + MAX_OPEN_FILES]) for at in range(0, len(changed), MAX_OPEN_FILES)
        )
        if sent or not changed:  # Otherwise what is gone may be all that the tracker has.
            for name in self._stored.keys() - stamps.keys():
                self._ask("checkpoint_delete", name=name)
                del self._stored[name]

    def _scan(self) -> dict[str, Stamp]:
        stamps = {}
        for name, path in files_in(self._folder).items():
            with contextlib.suppress(FileNotFoundError):
                if not name.endswith(UNFINISHED):
                    stamps[name] = _stamp(path.stat())
        return stamps

    def _send(self, names: list[str]) -> int:
        """Sends files, and returns how many were stored.

        It opens all first, since a script that keeps its last few checkpoints may soon remove them.
        """
        with contextlib.ExitStack() as stack:
            opened = {}
            for name in names:
                try:
                    file = stack.enter_context((self._folder / name).open("rb"))
                    opened[name] = file, _stamp(os.fstat(file.fileno()))
                except FileNotFoundError:
                    pass
                except OSError as error:
                    self._refuse(name, str(error.strerror).lower())
            time.sleep(REST_SECONDS)
            return sum(self._send_if_whole(name, *found) for name, found in opened.items())

    def _send_if_whole(self, name: str, file: IO[bytes], stamp: Stamp) -> bool:
        if stamp[-1] > MAX_FILE_BYTES:
            self._refuse(name, f"it is over {MAX_FILE_BYTES >> 30} GiB")
            return False
        content = file.read()
        if _stamp(os.fstat(file.fileno())) != stamp or not self._ask(
            "checkpoint_write", body=content, name=name
        ):
            return False
        self._stored[name] = stamp
        return True

    def _refuse(self, name: str, cause: str) -> None:
        """Reports, once, that a file cannot be kept."""
        if name not in self._refused:
            self._refused.add(name)
            self._ask("checkpoint_error", body=os.fsencode(f"The checkpoint {name} is not kept: {cause}"))

    def _ask(
        self, path: str, wanted: Callable[[], bool] = lambda: True, body: bytes = b"", **query: str
    ) -> bytes:
        return self._tracker.ask(route(path, **query), body, wanted=wanted, timeout=STORE_SECONDS)


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_mtime_ns, status.st_ino, status.st_size
