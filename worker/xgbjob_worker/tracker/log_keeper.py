"""Keeps the last lines of all of a job's pods, and stores them on a thread of its own.

Nothing here fails a job, and nothing waits for storage for longer than `WAIT_SECONDS`.
"""

import logging
import threading
import time
from collections.abc import Iterable

from xgbjob_api.ledger import Loss
from xgbjob_worker import log_tails
from xgbjob_worker.log_capture import LogCapture
from xgbjob_worker.log_tails import Attempt, KeptLine, LogTails
from xgbjob_worker.output.kept_logs import StoredLogs

log = logging.getLogger(__name__)

STORE_SECONDS = 5
"""The time between two writes, unless someone is in a hurry."""
WAIT_SECONDS = 2
OVERLAP_SECONDS = 60
"""How long the tracker before may go on writing, once this one has started."""
HIDDEN_TOKEN = "[token]"


class LogKeeper:
    """Owns the tails of one job, as one attempt of its tracker knows them. Any thread may call it."""

    def __init__(self, stored: StoredLogs, uid: str, attempt: int) -> None:
        self.own = LogCapture(Attempt("tracker", attempt))
        """This process's output, once that has been started."""
        self._stored, self._uid, self._attempt = stored, uid, attempt
        self._token = ""
        self._tails = LogTails()
        self._changed = threading.Condition()
        self._own_until = ""
        self._version = self._wanted_version = self._tried_version = 0
        self._has_pruned = self._has_warned = False
        self._running = False
        self._overlap_ends = time.monotonic() + OVERLAP_SECONDS
        self._earlier: int | None = None
        """The hash of what earlier trackers had stored when that was last read."""

    def start(self, token: str) -> None:
        """Begins to keep and store lines, in which the job's token is hidden."""
        self._token, self._running = token, True
        self.add([], urgent=True)
        threading.Thread(target=self._run, name="log-keeper", daemon=True).start()

    def hide_token(self, text: str) -> str:
        return text.replace(self._token, HIDDEN_TOKEN) if self._token else text

    def add(self, lines: Iterable[KeptLine], *, urgent: bool = False) -> None:
        """Keeps these lines. With `urgent` they are stored at once, since the job may be about to end."""
        with self._changed:
            self._tails.add(line._replace(text=self.hide_token(line.text)) for line in lines)
            self._version += 1
            if urgent:
                self._wanted_version = self._version
                self._changed.notify_all()

    def add_loss(self, loss: Loss) -> None:
        """Ends an attempt's tail with why it was lost."""
        with self._changed:
            self.add(self._tails.last_words(loss), urgent=True)

    def text(self) -> bytes:
        """All that is kept, as a file, with whatever earlier trackers have stored."""
        if self._may_lack_earlier_lines():
            self._flush()
        return self._encode()

    def close(self) -> None:
        """Stores all lines so far, and no later ones: the tracker may now be killed at any moment."""
        self._flush()
        self._running = False

    def _encode(self) -> bytes:
        with self._changed:
            self._take_own_lines()
            return self._tails.encode()

    def _flush(self) -> None:
        """Has all lines so far stored, and waits a moment for that."""
        with self._changed:
            self.add([], urgent=True)
            wanted = self._version
            self._changed.wait_for(lambda: self._tried_version >= wanted or not self._running, WAIT_SECONDS)

    def _take_own_lines(self) -> None:
        if lines := self.own.since(self._own_until):
            self._own_until = lines[-1].time
            self.add(lines)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._wanted_version > self._tried_version, STORE_SECONDS)
                self._take_own_lines()
                version = self._version
            if not self._running:
                return
            if version == self._tried_version:
                continue
            try:
                self._store()
            except Exception as error:  # Whatever it is, it would end the tracker.
                if not self._has_warned:
                    log.warning("The logs cannot be stored: %s", error)
                self._has_warned = True
            with self._changed:
                self._tried_version = version
                self._changed.notify_all()

    def _may_lack_earlier_lines(self) -> bool:
        return self._attempt > 0 and (self._earlier is None or time.monotonic() < self._overlap_ends)

    def _store(self) -> None:
        if self._may_lack_earlier_lines():
            earlier = self._stored.read(self._uid, but=self._attempt)
            if hash(earlier) != self._earlier:
                self.add(log_tails.parse(earlier))
                self._earlier = hash(earlier)
        self._stored.write(self._uid, self._attempt, self._encode())
        if not self._has_pruned:
            self._stored.prune(self._uid, self._attempt)
            self._has_pruned = True
