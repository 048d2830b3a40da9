"""What a restart must know of callbacks: whether they can change the model, and what they remember."""

from __future__ import annotations

import collections
import dis
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
from xgboost.callback import TrainingCallback

from .descriptions import walk

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, dict, collections.OrderedDict)}
_SETTERS = {"set_param", "load_config", "load_model"}
_MAX_NUMBERS = 10_000


def only_watches(callback: TrainingCallback) -> bool:
    """Whether its code can neither set a parameter nor stop training. In doubt, it can."""
    hooks = [callback.before_iteration, callback.after_iteration]
    codes = (part for part in walk(hooks) if isinstance(part, types.CodeType))
    return all(map(_returns_false, hooks)) and all(_SETTERS.isdisjoint(code.co_names) for code in codes)


def _returns_false(hook: Any) -> bool:
    if not hasattr(hook, "__code__"):
        return False
    steps = list(dis.get_instructions(hook.__code__))
    for before, step in zip(steps, steps[1:]):  # noqa: B905, RUF007
        constant = before.opname == "LOAD_CONST" and not step.is_jump_target
        if step.opname == "RETURN_VALUE" and (not constant or before.argval):
            return False
    return not any(step.opname == "RETURN_CONST" and step.argval for step in steps)


class Unstorable(Exception):
    """A value that JSON cannot stand for."""


class CallbackStates:
    """Saves and restores the attributes that callbacks have changed since the first round began."""

    def __init__(self, callbacks: Sequence[TrainingCallback], booster: object) -> None:
        kinds = [type(callback).__qualname__ for callback in callbacks]
        self._callbacks = {f"{kinds[at]}/{kinds[:at].count(kinds[at])}": c for at, c in enumerate(callbacks)}
        self._booster = booster
        self._watchers = {key for key, callback in self._callbacks.items() if only_watches(callback)}
        self._initial = {
            key: {name: _snapshot(value) for name, value in vars(callback).items()}
            for key, callback in self._callbacks.items()
        }

    def save(self) -> dict[str, dict[str, Any]]:
        """Returns the changed attributes as JSON values.

        Raises Unstorable, with its name, for an attribute on which the returned model may depend.
        """
        states: dict[str, dict[str, Any]] = collections.defaultdict(dict)
        for key, callback in self._callbacks.items():
            for name, value in vars(callback).items():
                now = _snapshot(value)
                if value is self._booster or now == self._initial[key].get(name, ()):
                    continue
                if not isinstance(now, _Opaque):
                    states[key][name] = now
                elif key not in self._watchers or _may_replace_model(callback):
                    raise Unstorable(f"{type(callback).__name__}.{name}")
        return states

    def restore(self, states: dict[str, dict[str, Any]]) -> list[TrainingCallback]:
        """Sets the saved attributes, and returns the callbacks that must be called for the last round again.

        The checkpoint was saved before they heard of that round.
        """
        for key, callback in self._callbacks.items():
            for name, stored in states.get(key, {}).items():
                held, value = vars(callback).get(name), _decode(stored)
                if isinstance(held, list) and isinstance(value, list):
                    held[:] = value  # In place, since the script may hold it too.
                elif isinstance(held, dict) and isinstance(value, dict):
                    held.clear()
                    held.update(value)
                else:
                    vars(callback)[name] = value
        return [
            callback
            for key, callback in self._callbacks.items()
            if key not in self._watchers or key in states or _may_remember(callback)
        ]


def _may_remember(callback: TrainingCallback) -> bool:
    steps = dis.get_instructions(callback.after_iteration)
    has_collection = any(
        isinstance(value, (list, dict, set, collections.deque)) for value in vars(callback).values()
    )
    return has_collection or any(step.opname == "STORE_ATTR" for step in steps)


def _may_replace_model(callback: TrainingCallback) -> bool:
    return type(callback).after_training is not TrainingCallback.after_training


class _Opaque:
    """Wraps a value that cannot be stored. It equals another that wraps the very same object."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Opaque) and other.value is self.value


def _snapshot(value: Any) -> Any:
    try:
        return _encode(value)
    except (Unstorable, RecursionError):
        return _Opaque(value)


def _encode(value: Any) -> Any:
    """Turns a value into JSON that keeps its types. JSON alone would make tuples lists, and keys text."""
    if isinstance(value, (np.generic, np.ndarray)) and value.dtype.kind in "biuf":
        if value.size <= _MAX_NUMBERS:
            return ["numpy", value.tolist(), value.dtype.str]
    elif value is None or type(value) in (bool, int, float, str):
        return value
    elif type(value) is collections.deque:
        return ["deque", [_encode(item) for item in value], value.maxlen]
    elif type(value) is collections.defaultdict:
        return ["dict", [_encode(item) for item in value.items()]]  # It is restored in place.
    elif type(value) in _COLLECTIONS.values():
        items = value.items() if isinstance(value, dict) else value
        return [type(value).__name__, [_encode(item) for item in items]]
    raise Unstorable


def _decode(stored: Any) -> Any:
    if not isinstance(stored, list):
        return stored
    kind, items, *detail = stored
    if kind == "numpy":
        return np.array(items, *detail)[()]
    return {**_COLLECTIONS, "deque": collections.deque}[kind](map(_decode, items), *detail)
