"""Shows a job's statuses on the terminal: a progress bar, with a line above it for each event."""

import contextlib
import io
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from threading import RLock
from typing import TYPE_CHECKING, Any, Self

from xgbjob_api.reasons import OUTAGES, Reason
from xgbjob_api.status import JobStatus, Phase, Tuning
from xgbjob_api.text import printable, printable_lines

if TYPE_CHECKING:
    from tqdm import tqdm

_BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{elapsed}{postfix}]"
_SECONDS_BETWEEN_DRAWINGS_IN_A_FILE = 5


class Display:
    """The progress display of one job.

    It writes to standard error only, and in a notebook its bar is a widget.
    """

    def __init__(self, name: str, *, among_others: bool = False) -> None:
        """With `among_others`, each line starts with the job's name."""
        self._name = name
        self._prefix = f"{name}: " if among_others else ""
        self._bar: tqdm[Any] | None = None
        self._last_state: tuple[Phase, str | None, str | None] | None = None
        self._said: set[str] = set()
        self._outages: set[str] = set()
        self._shrunk = False
        self._drawn = time.monotonic()
        self._position: tuple[int, int] | None = None
        self._logged_position: tuple[int, int] | None = None
        self.live = _is_live()
        """Whether someone is looking, as opposed to a log file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._refresh(self._bar, last=True)
            self._bar.close()

    def say(self, line: str) -> None:
        """Prints a line above the bar."""
        line = printable_lines(line)
        with contextlib.suppress(BrokenPipeError):
            if self._bar is not None and self.live:
                self._bar.write(line, file=sys.stderr)
            else:
                sys.stderr.write(f"{line}\n")

    def warn(self, status: JobStatus) -> None:
        """Prints the warnings and notes of a status that have not been printed yet."""
        for line in (*(f"warning: {warning}" for warning in status.warnings), *_positive_class(status)):
            if line not in self._said:
                self._said.add(line)
                self.say(f"{self._prefix}{line}")
        outages = {each.reason: each.message for each in status.conditions if each.reason in OUTAGES}
        for reason, message in outages.items():
            if reason not in self._outages:  # Once for each outage.
                self.say(f"{self._prefix}warning: {message}")
        self._outages = set(outages)

    def show(self, status: JobStatus) -> None:
        """Prints what is new in a status, and updates the bar."""
        self.warn(status)
        state = (status.phase, status.reason, status.message)
        if (
            state != self._last_state
            and status.reason not in (None, Reason.STARTING)
            and not status.phase.finished
        ):
            self.say(f"{self._prefix}{status.phase} ({status.reason}): {status.message}")
        self._last_state = state
        self._shrunk |= status.reason == Reason.SHRUNK
        if self._shrunk and (status.phase, status.reason) == (Phase.RUNNING, None) and status.active_workers:
            self._shrunk = False
            self.say(f"{self._prefix}{status.phase}: training on all {status.active_workers} workers")
        self._draw(status)

    def _draw(self, status: JobStatus) -> None:
        """The bar counts rounds, or the trials of a job that is tuned."""
        progress, tuning = status.progress, status.tuning
        if progress is None or not progress.rounds or not (status.rounds_done or self._bar is not None):
            return
        done, total = (tuning.done, tuning.trials) if tuning else (progress.round, progress.rounds)
        if self._bar is None:
            self._bar = _new_bar(self.live, desc=self._name, initial=done, total=total, bar_format=_BAR)
        self._bar.n, self._bar.total, self._position = done, total, (done, status.rounds_done)
        if status.phase is Phase.SUCCEEDED and _in_notebook():
            self._bar.total = done  # A widget that closes short of its total turns red.
        left = progress.eta_seconds and f"{self._bar.format_interval(progress.eta_seconds)} left"
        parts = [left, status.watched]
        if tuning and not status.phase.finished:
            best = f"best {status.watched}" if tuning.best else status.watched
            parts = [left, f"round {progress.round}{status.position}", best]
        self._bar.set_postfix_str(", ".join(part for part in parts if part), refresh=False)
        self._refresh(self._bar)

    def _refresh(self, bar: "tqdm[Any]", *, last: bool = False) -> None:
        """Redraws the bar. A log file gets a whole line now and then instead."""
        if self.live:
            bar.refresh()
        elif last or time.monotonic() - self._drawn > _SECONDS_BETWEEN_DRAWINGS_IN_A_FILE:
            if self._position != self._logged_position:
                self.say(str(bar))
            self._drawn, self._logged_position = time.monotonic(), self._position


class ByteBar:
    """A progress bar of bytes. A log file gets a whole line now and then, and at the end."""

    def __init__(self, name: str, total: int, done: int = 0, *, shown: bool, brief: bool = False) -> None:
        """A `brief` one appears only if it takes a while, and leaves nothing behind."""
        live = shown and _is_live()
        self._logs, self._brief = shown and not live, brief
        self._logged = time.monotonic()
        units = {"unit": "B", "unit_scale": True, "unit_divisor": 1024}
        self._bar = _new_bar(
            live, desc=name, initial=done, total=total, leave=not brief, delay=brief, **units
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._brief:
            self._log()
        self._bar.close()

    def add(self, size: int) -> None:
        self._bar.update(size)
        if time.monotonic() - self._logged > _SECONDS_BETWEEN_DRAWINGS_IN_A_FILE:
            self._log()

    def _log(self) -> None:
        self._logged = time.monotonic()
        if self._logs:
            sys.stderr.write(f"{self._bar}\n")


def _new_bar(live: bool, **options: Any) -> Any:
    bar = import_module("tqdm.auto" if _in_notebook() else "tqdm").tqdm
    bar.set_lock(RLock())  # Its own is a semaphore, which can start a process to track it.
    return bar(file=sys.stderr if live else io.StringIO(), dynamic_ncols=live, **options)


def _is_live() -> bool:
    return sys.stderr.isatty() or _in_notebook()


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules


def _positive_class(status: JobStatus) -> list[str]:
    return [] if status.positive_class is None else [f"positive class: {status.positive_class}"]


def _search(tuning: Tuning) -> list[str]:
    """How the trials ended, and the best of them."""
    lines = [f"trials: {tuning.done}, of which {tuning.pruned} pruned and {tuning.failed} failed"]
    if best := tuning.best:
        params = ", ".join(
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in best.params.items()
        )
        lines += [
            f"best trial: {best.trial}, with {tuning.metric}={best.score:.6g} after {best.rounds} rounds",
            f"best parameters: {params or 'train.params as written'}",
        ]
    return lines


def aligned(columns: Sequence[Sequence[str]]) -> str:
    """Returns a table as kubectl prints one."""
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("   ".join(row).rstrip() for row in zip(*padded, strict=True))


def summary(name: str, status: JobStatus) -> str:
    """Returns the closing lines for a job that succeeded: its metrics, trials, recoveries and results."""
    lines = _positive_class(status) + [f"{key}: {value:.6g}" for key, value in status.metrics.items()]
    if status.tuning:
        lines += _search(status.tuning)
    if status.restarts:
        lines.append(f"recoveries: {status.restarts}")
    if status.model:
        lines.append(f"model: {status.model.uri}")
    if promotion := status.promotion:
        lines.append(promotion.message)
        if current := promotion.model or promotion.champion:
            lines.append(f"champion: {current}")
    if status.tracking:
        lines.append(f"mlflow: {status.tracking.url}")
    if status.tuning and status.output:
        lines.append(f"manifest: {status.output.rstrip('/')}/best.yaml")
    if status.output:
        lines.append(f"output: {status.output}")
    return "\n  ".join([f"{name} succeeded", *map(printable, lines)])
