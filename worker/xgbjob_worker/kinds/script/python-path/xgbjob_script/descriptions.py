"""Digests of values that are the same in every process. A function's covers its code and what that uses."""

from __future__ import annotations

import argparse
import enum
import functools
import hashlib
import os
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
from xgboost.callback import TrainingCallback

from . import agent

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = (type(None), int, float, str, bytes, range, enum.Enum, PurePath, np.generic)
_OPEN_OBJECTS = (TrainingCallback, argparse.Namespace, types.SimpleNamespace)
"""Libraries' objects whose attributes count. Those of a logger or a client differ from run to run."""


def digest(value: Any) -> str:
    text = " ".join(map(_word, walk(value)))
    if agent.in_job():  # A replacement for a local worker has its folders elsewhere.
        text = text.replace(str(agent.rpc_folder().parents[1]), "")
    return hashlib.sha256(text.encode()).hexdigest()


def walk(value: Any, seen: dict[int, Any] | None = None) -> Iterator[Any]:
    """Yields the value, and all that it is made of."""
    seen = {} if seen is None else seen
    yield value
    if not isinstance(value, _PLAIN) and (isinstance(value, tuple) or id(value) not in seen):
        seen[id(value)] = value  # Kept alive, so that no other object gets its id.
        for part in _parts(value):
            yield from walk(part, seen)
        yield ...


def _word(value: Any) -> str:
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, _PLAIN):
        return ascii(value.item() if isinstance(value, np.generic) else value)
    if isinstance(value, np.ndarray) or hasattr(type(value), "to_numpy"):
        array = np.asarray(value)
        return digest([array.shape, array.tolist() if array.dtype.hasobject else array.tobytes()])
    return type(value).__name__


def _parts(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return list(value)
    if isinstance(value, (set, frozenset)):
        return sorted(map(digest, value))
    if isinstance(value, Mapping):
        return [] if value is os.environ else list(value.items())
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, (staticmethod, classmethod)):
        return [value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, type):
        members = (member for kind in value.__mro__ if _is_users(kind) for member in vars(kind).items())
        return [value.__qualname__, *(member for member in members if member[0] != "_abc_impl")]
    if isinstance(value, _OPEN_OBJECTS) or _is_users(type(value)):
        return [type(value), getattr(value, "__dict__", None)]
    return []


def _function_parts(function: types.FunctionType) -> list[Any]:
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    code, known = function.__code__, function.__globals__ if _is_users(function) else {}
    used = [(name, known[name]) for name in _names(code) if name in known]
    return [code, function.__defaults__, function.__kwdefaults__, cells, used]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_users(definition: Any) -> bool:
    """Whether it is the script's, or a callback that is not XGBoost's. Other libraries are not searched."""
    name = str(definition.__module__)
    if name == "__main__" or (isinstance(definition, type) and _is_own_callback(definition)):
        return True
    file = getattr(sys.modules.get(name), "__file__", None)
    return file is not None and not file.startswith(_LIBRARIES)


def _is_own_callback(kind: type) -> bool:
    return issubclass(kind, TrainingCallback) and not kind.__module__.startswith("xgboost.")
