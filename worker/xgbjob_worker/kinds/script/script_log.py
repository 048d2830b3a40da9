"""Copies a script's output to the pod's log, and reads it for progress, metrics and causes of failure."""

import contextlib
import logging
import re
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable

from xgbjob_api.spec import Script
from xgbjob_worker.kinds.script.patterns import MetricMatcher
from xgbjob_worker.rank.heartbeat import RankProgress

log = logging.getLogger(__name__)

LAST_LINES = 10
LAST_CHARACTERS = 800
MAX_METRICS = 64
ROUND_COUNTS = ("num_round", "num_boost_round", "n_estimators", "rounds")
"""The hyperparameters that may say how many rounds there will be."""

_ROUND = re.compile(r"\[(\d{1,9})\]\t")
_SCORE = re.compile(r"(\S{1,100}-\S{1,100}):(-?[\d.]+(?:e[-+]?\d+)?|-?nan|-?inf)(?:\+[\d.]+)?")
"""One field of XGBoost's log line. Cross-validation adds a deviation."""
_ROUND_OF = re.compile(r"Round (\d{1,9}) of (\d{1,9})$")
"""What `xgbjob_script` prints where XGBoost would print nothing."""
_NATIVE_FRAME = re.compile(r"\s*(\[bt\] |Stack trace:$|$)")
_LOST_PEER = re.compile(
    r"/collective/|NCCL (WARN|error|failure)|Connection (reset|refused|closed)|Broken pipe"
)


class ScriptLog:
    """The output of one start on one worker. Each source of lines may call from a thread of its own."""

    def __init__(
        self,
        script: Script,
        progress: RankProgress,
        *,
        labelled: bool,
        on_start: Callable[[int], None] = lambda _: None,
    ) -> None:
        """`on_start` gets the rounds that the script starts with, if it prints any round."""
        self._on_start = on_start
        self.warnings: dict[str, None] = {}
        self.last_line_at = time.monotonic()
        self._lock = threading.Lock()
        self._progress = progress
        self._labelled = labelled
        self._tails: dict[int | None, deque[str]] = defaultdict(lambda: deque(maxlen=3 * LAST_LINES))
        self._recent: deque[tuple[int, float]] = deque(maxlen=50)
        patterns = [(metric.name, metric.regex) for metric in script.metrics]
        self._matcher = MetricMatcher(patterns, self._found, self._warn) if patterns else None
        self._named = {metric.name for metric in script.metrics}
        counts = (str(script.hyperparameters.get(name)) for name in ROUND_COUNTS)
        progress.rounds = next((int(count) for count in counts if re.fullmatch("[0-9]{1,9}", count)), 0)
        progress.round, progress.round_seconds, progress.metrics = 0, None, {}

    def add_line(self, rank: int | None, line: str) -> None:
        """Prints a line and reads it. `rank` is None for the rabit tracker, through which XGBoost prints."""
        self.last_line_at = time.monotonic()
        label = f"[rank {rank}] " if self._labelled and rank is not None else ""
        sys.stdout.buffer.write(f"{label}{line}\n".encode())
        sys.stdout.buffer.flush()
        if not _NATIVE_FRAME.match(line):
            self._tails[rank].append(line[:LAST_CHARACTERS])
        if self._matcher:
            self._matcher.offer(line)
        if plan := _ROUND_OF.match(line):
            self._progress.rounds = int(plan[2])
            self._reach(int(plan[1]), before=int(plan[1]))
        elif number := _ROUND.search(line):
            self._read_scores(int(number[1]), line[number.end() :])

    def last_lines(self, rank: int) -> str:
        return "\n".join(list(self._tails[rank])[-LAST_LINES:])[-LAST_CHARACTERS:]

    def lost_a_peer(self, rank: int) -> bool:
        """Whether a rank's last lines speak of a broken connection."""
        return any(map(_LOST_PEER.search, list(self._tails[rank])))

    def close(self, *, wait: bool) -> None:
        if self._matcher:
            self._matcher.close(wait=wait)

    def _read_scores(self, number: int, rest: str) -> None:
        scores = [score for field in rest.split("\t") if (score := _SCORE.fullmatch(field.strip()))]
        for score in scores:
            if score[1] not in self._named:
                with contextlib.suppress(ValueError):
                    self._found(score[1], float(score[2]))
        if scores:
            self._reach(number + 1, before=number)

    def _reach(self, number: int, before: int) -> None:
        if not self._recent:
            self._on_start(before)
        self._progress.round = number
        self._recent.append((number, self.last_line_at))
        first, since = self._recent[0]
        self._progress.round_seconds = (
            (self.last_line_at - since) / (number - first) if number > first else None
        )

    def _found(self, name: str, value: float) -> None:
        with self._lock:
            known = self._progress.metrics
            if name in known or name in self._named or len(known) < MAX_METRICS:
                self._progress.metrics = known | {name: value}  # The heartbeat may be reading the old one.

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings[warning] = None
            log.warning("%s", warning)
