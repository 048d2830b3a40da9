"""Remembers the last lines that this process writes to Python's standard streams.

Our own log, a script's output and XGBoost's messages, which its library hands to Python, all pass there. The
descriptors are left alone: behind a pipe, the last words of a process that aborts would never reach the
pod's log. Those get into the kept logs by the pod's termination message.
"""

import io
import logging
import sys
import threading
import time
from collections import deque
from datetime import UTC, datetime, timedelta
from typing import IO, Any, TextIO

from xgbjob_worker.log_tails import LINE_CHARACTERS, TAIL_BYTES, Attempt, KeptLine, timestamp

_MOST_LINES = 1000
_LINE_BYTES = 4 * LINE_CHARACTERS
_EPOCH = datetime.fromtimestamp(0, UTC)


class LogCapture:
    """The recent output of one process. Any thread may write, and none waits for a reader."""

    def __init__(self, attempt: Attempt) -> None:
        self.written = threading.Event()
        """Set by each new line."""
        self._attempt = attempt
        self._lines: deque[tuple[int, bytes]] = deque(maxlen=_MOST_LINES)
        self._microseconds = 0

    def start(self) -> None:
        """Puts itself between this process and its standard streams."""
        stderr = sys.stderr
        sys.stdout, sys.stderr = self.tap(sys.stdout), self.tap(stderr)
        for handler in logging.root.handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream is stderr:
                handler.setStream(sys.stderr)

    def tap(self, stream: TextIO) -> TextIO:
        """A stream that writes to `stream` at once, and to this capture."""
        stream.flush()
        tap: Any = _Tap(stream, self)
        return io.TextIOWrapper(tap, stream.encoding, stream.errors, write_through=True)

    def add(self, line: bytes) -> None:
        """Gives a line a time of its own, which is later than all before it."""
        self._microseconds = moment = max(time.time_ns() // 1000, self._microseconds + 1)
        self._lines.append((moment, line[:_LINE_BYTES]))
        if not self.written.is_set():
            self.written.set()

    def since(self, after: str) -> list[KeptLine]:
        """The lines that are later than this time, and no more than a tail holds."""
        lines: list[KeptLine] = []
        size = 0
        for moment, line in reversed(self._lines.copy()):
            stamp = timestamp(_EPOCH + timedelta(microseconds=moment))
            if stamp <= after or size > TAIL_BYTES:
                break
            lines.append(KeptLine(stamp, self._attempt, line.decode(errors="replace")))
            size += len(line)
        return lines[::-1]


class _Tap(io.BufferedIOBase):
    """Passes bytes on to a stream, and their lines to a capture."""

    def __init__(self, stream: TextIO, capture: LogCapture) -> None:
        self._stream = stream  # It would close its buffer if nothing referred to it.
        self._buffer: IO[bytes] = stream.buffer
        self._capture = capture
        self._unfinished = b""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._buffer.fileno()

    def write(self, data: Any) -> int:
        *lines, rest = (self._unfinished + data).split(b"\n")
        self._unfinished = rest[:_LINE_BYTES]
        for line in lines:
            self._capture.add(line)
        self._buffer.write(data)
        self._buffer.flush()
        return len(data)
