"""`script.metrics`, matched in a child process, since a regular expression may take forever.

The child drops a pattern that is too slow, the parent drops lines that the child has no time for, and
nothing ever waits for either. This file is also the child's program, and needs the standard library alone.
"""

import contextlib
import json
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence

LONGEST_LINE = 4096
MAX_WAITING = 20_000
CPU_SECONDS = 0.5
"""For one pattern on one line."""
MAX_TIMEOUTS = 3
"""How often a pattern may run out of time before it is dropped."""
CATCH_UP_SECONDS = 10
_BEHIND = "script.metrics could not keep up with the output, and some lines were passed over."


class MetricMatcher:
    """Matches lines against named patterns, and calls `found` with each number, on a thread of its own."""

    def __init__(
        self,
        patterns: Sequence[tuple[str, str]],
        found: Callable[[str, float], None],
        warn: Callable[[str], None],
    ) -> None:
        self._found, self._warn = found, warn
        self._waiting: deque[str | None] = deque(maxlen=MAX_WAITING)
        self._arrived = threading.Event()
        self._child = subprocess.Popen(
            [sys.executable, "-I", "-S", "-X", "utf8", __file__, json.dumps(patterns)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        threading.Thread(target=self._feed, daemon=True).start()

    def offer(self, line: str) -> None:
        if len(self._waiting) == MAX_WAITING:
            self._warn(_BEHIND)
        self._waiting.append(line[:LONGEST_LINE])
        self._arrived.set()

    def close(self, *, wait: bool) -> None:
        """Ends the child, with `wait` only after it has had some time to catch up."""
        self._waiting.append(None)
        self._arrived.set()
        self._listener.join(CATCH_UP_SECONDS * wait)
        if wait and self._listener.is_alive():
            self._warn(_BEHIND)
        self._child.kill()
        self._child.wait()

    def _feed(self) -> None:
        assert self._child.stdin
        with contextlib.suppress(BrokenPipeError), self._child.stdin as lines:
            while self._arrived.wait():
                self._arrived.clear()
                while self._waiting:
                    if (line := self._waiting.popleft()) is None:
                        return
                    lines.write(f"{line}\n".encode())
                lines.flush()

    def _listen(self) -> None:
        assert self._child.stdout
        with self._child.stdout as answers:
            for name, value in map(json.loads, answers):
                if value is None:
                    self._warn(
                        f"The pattern of the metric {name} is too slow, and some lines were passed over."
                    )
                else:
                    self._found(name, value)


def _serve(listed: str) -> None:
    """The child's program: prints a name and a number for each match, or a null for a timeout."""

    def time_out(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGVTALRM, time_out)
    # CloudWatch shows a tab as #011, and so patterns from AWS spell it.
    timeouts = {(name, re.compile(regex.replace("#011", "\t"))): 0 for name, regex in json.loads(listed)}
    for line in sys.stdin:
        for name, pattern in [entry for entry, count in timeouts.items() if count < MAX_TIMEOUTS]:
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
                match = pattern.search(line.removesuffix("\n"))
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                if match:
                    print(json.dumps([name, float(match[1])]), flush=True)
            except TimeoutError:
                timeouts[name, pattern] += 1
                print(json.dumps([name, None]), flush=True)
            except (TypeError, ValueError):
                pass  # The group holds no number.


if __name__ == "__main__":
    _serve(*sys.argv[1:])
