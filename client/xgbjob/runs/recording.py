"""Logs parameters and metrics to a run, in the same way in a client and in a remote function."""

import json
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self, SupportsFloat

from pydantic_core import to_json

from xgbjob.errors import XgbjobError
from xgbjob_api.run import LARGEST_VALUE, LONGEST_NAME, LONGEST_PARAMETER, MOST_NAMES, Logbook, Summary
from xgbjob_api.text import printable
from xgbjob_worker.calls import current


class Recorder(ABC):
    """The logging methods of a run. A subclass says where their records go."""

    experiment: str
    name: str

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def __repr__(self) -> str:
        return printable(f"<Run {self.experiment}/{self.name}>")

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the run by name, so that a function may take it along in a closure or as an argument."""
        return in_call, ((self.experiment, self.name),)

    def log_parameter(self, name: str, value: Any) -> None:
        """Keeps the latest value, as JSON. What JSON has no form for is kept as text."""
        self.log_parameters({name: value})

    def log_parameters(self, parameters: Mapping[str, Any]) -> None:
        self.record(Logbook(parameters={_checked(k): _plain(k, v) for k, v in parameters.items()}))

    def log_metric(self, name: str, value: SupportsFloat) -> None:
        """Adds a value to the metric's summary. One that is not finite is left out, with a warning."""
        if abs(number := float(value)) <= LARGEST_VALUE:
            self.record(Logbook(metrics={_checked(name): Summary.of(number)}))
        else:
            warnings.warn(
                f"the metric {printable(name)} is {number}, which cannot be summarised", stacklevel=2
            )

    @abstractmethod
    def record(self, logged: Logbook) -> None: ...


class _CallRecorder(Recorder):
    """The run inside a remote function. Its records travel back with the call's result."""

    def __init__(self, call: current.CallContext, experiment: str, name: str) -> None:
        self._call, self.experiment, self.name = call, experiment, name

    def record(self, logged: Logbook) -> None:
        with self._call.lock:
            self._call.logbook = within_limits(self._call.logbook.add(logged))


def in_call(expected: tuple[str, str] | None = None) -> Recorder:
    """Returns the run of the call that this process makes.

    Stored pickles name this function, so it must not move.
    """
    call = current.call
    if call is None or call.run is None or expected not in (None, call.run):
        which = f"the run {'/'.join(expected)} was not the one" if expected else "no run was"
        raise XgbjobError(f"{which} open when this call was submitted: submit it inside `with Run(...)`")
    return _CallRecorder(call, *call.run)


def within_limits(logbook: Logbook) -> Logbook:
    """Returns its argument. Raises if that has more names than a run may hold."""
    if max(len(logbook.parameters), len(logbook.metrics)) > MOST_NAMES:
        raise ValueError(f"a run holds at most {MOST_NAMES} parameters and {MOST_NAMES} metrics")
    return logbook


def _checked(name: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= LONGEST_NAME:
        raise ValueError(f"a name is text of 1 to {LONGEST_NAME} characters, and {name!r:.40} is not")
    return name


def _plain(name: str, value: Any) -> Any:
    """Returns a parameter's value as plain JSON data."""
    encoded = to_json(value, inf_nan_mode="strings", fallback=_simplified)
    if len(encoded) > LONGEST_PARAMETER:
        raise ValueError(f"the parameter {name} has {len(encoded):,} bytes, and may have {LONGEST_PARAMETER}")
    return json.loads(encoded)


def _simplified(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
