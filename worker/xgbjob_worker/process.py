"""The one way to fork: for a worker's ranks, a function's host and call, and the local fork server.

A fork starts in milliseconds and shares its parent's imports, but only the forking thread lives on in it.
So a process that forks must leave alone whatever keeps native threads or a device. It lets its children
compute with XGBoost and touch CUDA, and it reaches buckets through `call`.
"""

import contextlib
import ctypes
import gc
import logging
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Generic, NoReturn, TypeVar

_T = TypeVar("_T")

Program = Callable[[], int | None]
"""What a child runs. It returns the exit code, and None stands for 0."""

_RESET_SIGNALS = (signal.SIGTERM, signal.SIGCHLD)
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
_forked_by: int | None = None
"""The parent's pid, in a process that `Child` has started."""


class UnsafeForkError(RuntimeError):
    """This process has loaded a library that would hang in a fork of it."""


class Child:
    """A forked process that runs `program` and exits. On Linux it dies with the thread that started it."""

    def __init__(self, program: Program, *, session: bool = False) -> None:
        """Forks. With `session`, whatever the child starts is killed when it ends, as in a container."""
        if "obstore" in sys.modules:
            raise UnsafeForkError(
                "Cannot fork a process that has loaded obstore: the child would wait for ever for threads "
                "that it lacks. Reach the bucket through process.call."
            )
        self.returncode: int | None = None
        """As `subprocess` gives it: None while the child runs, and -N after a death by signal N."""
        self._session = session
        flush_streams()
        parent = os.getpid()
        # Held back, so that the child never runs one of its parent's handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _RESET_SIGNALS)
        try:
            self.pid = os.fork()
            if self.pid == 0:
                _run_child(program, parent, mask, session=session)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @property
    def exit_code(self) -> int:
        """How it ended, as a shell or the kubelet says it: 128 + N after a death by signal N."""
        assert self.returncode is not None
        return self.returncode if self.returncode >= 0 else 128 - self.returncode

    def poll(self) -> int | None:
        """Returns `returncode`, after checking whether the child has ended."""
        return self._collect(os.WNOHANG)

    def wait(self) -> None:
        self._collect(0)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def send_signal(self, number: int) -> None:
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):  # A signal handler may come just before `ended`.
                os.kill(self.pid, number)

    def kill(self) -> None:
        """Sends SIGKILL. The rest of its session follows once its end has been noticed."""
        self.send_signal(signal.SIGKILL)

    def ended(self, status: int) -> None:
        """Takes in the status that `os.waitpid` gave for this child."""
        self.returncode = os.waitstatus_to_exitcode(status)
        if self._session:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    def _collect(self, options: int) -> int | None:
        if self.returncode is None and (found := os.waitpid(self.pid, options))[0]:
            self.ended(found[1])
        return self.returncode


class Children(dict[_T, Child], Generic[_T]):
    """All running children of a process that does nothing but supervise them, by name."""

    def reap(self, *, block: bool = False) -> Iterator[tuple[_T, int]]:
        """Removes those that have ended, and yields their names and exit codes.

        With `block`, it goes on until there are none left. It collects orphans too, since in a container
        they fall to the first process.
        """
        with contextlib.suppress(ChildProcessError):
            while (self or not block) and (found := os.waitpid(-1, 0 if block else os.WNOHANG))[0]:
                for name in [name for name, child in self.items() if child.pid == found[0]]:
                    child = self.pop(name)
                    child.ended(found[1])
                    yield name, child.exit_code

    def kill_all(self) -> None:
        """Kills them, and returns when they are dead."""
        for child in self.values():
            child.kill()
        while self:
            self.popitem()[1].wait()


def call(function: Callable[[], _T]) -> _T:
    """Calls `function` in a child, which leaves this process fit to fork. Returns or raises as it does."""
    reading, writing = os.pipe()

    def answer() -> None:
        os.close(reading)
        outcome: tuple[_T | None, Exception | None]
        try:
            outcome = function(), None
        except Exception as error:
            outcome = None, error
        with os.fdopen(writing, "wb") as pipe:
            pickle.dump(outcome, pipe, pickle.HIGHEST_PROTOCOL)

    with os.fdopen(reading, "rb") as pipe:
        with os.fdopen(writing, "wb"):
            child = Child(answer)
        try:
            outcome: tuple[_T, Exception | None] = pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):
            child.wait()
            raise SystemExit(child.exit_code or 1) from None  # Its crash is this process's.
    child.wait()
    value, error = outcome
    if error:
        raise error
    return value


def replace_with(arguments: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Turns this process into a fresh Python that gets `arguments`, and `environment` on top of its own.

    Any thread may call it. The pid and the standard streams stay; all threads, memory and other files go.
    """
    for descriptor in [int(entry.name) for entry in Path("/dev/fd").iterdir()]:
        if descriptor > 2:  # XGBoost's sockets would stay open otherwise.
            with contextlib.suppress(OSError):
                os.set_inheritable(descriptor, False)
    _die_with_parent()  # It is a setting of one thread, and this may be another.
    flush_streams()
    os.execve(sys.executable, [sys.executable, "-Pu", *arguments], {**os.environ, **environment})


@contextlib.contextmanager
def preloading() -> Iterator[None]:
    """Keeps what is imported inside it shared with all children, whose garbage collections would copy it."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def _run_child(program: Program, parent: int, mask: set[int | signal.Signals], *, session: bool) -> NoReturn:
    global _forked_by
    code = 1
    try:
        _forked_by = parent
        _die_with_parent()
        if session:
            os.setsid()
        signal.set_wakeup_fd(-1)
        for number in _RESET_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        code = program() or 0
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        exit_now(code)


def exit_now(code: int) -> NoReturn:
    """Ends this process from any thread, and waits for no other."""
    try:
        logging.shutdown()
        flush_streams()
    finally:
        os._exit(code)


def _die_with_parent() -> None:
    if _prctl and _forked_by:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != _forked_by:  # It has died already.
            os._exit(1)


def flush_streams() -> None:
    """Writes out what is buffered for standard output and error, unless they are closed."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
