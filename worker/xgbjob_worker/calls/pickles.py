"""cloudpickle, with what it lacks for code that exists on one side only."""

import functools
import io
import pickle
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import cloudpickle

_CachedFunction = type(functools.cache(len))


def dumps(value: object) -> bytes:
    content = io.BytesIO()
    _Pickler(content).dump(value)
    return content.getvalue()


def loads(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also pickles by value the modules and cached functions that the other side cannot import."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is ModuleType and _travels(value.__name__):
            # Filled in after it is made, so that modules may refer to each other, as a package's do.
            names = {name: item for name, item in vars(value).items() if name != "__builtins__"}
            return ModuleType, (value.__name__,), names
        if type(value) is _CachedFunction and _travels(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _travels(module: str) -> bool:
    """Whether a module must be pickled by value, because the other side cannot import it."""
    registered = cloudpickle.list_registry_pickle_by_value()
    return module == "__main__" or module not in sys.modules or module in registered


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    """Rebuilds a cached function. Stored pickles refer to this by name, so it must stay here."""
    return functools.lru_cache(**parameters)(function)


class _Unpickler(pickle.Unpickler):
    """Leaves a class as it is when it comes back to the process that defined it.

    cloudpickle would replace its methods with the returned ones, which see a stale copy of their globals.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name == "_class_setstate":
            return lambda kind, state: kind if _is_defined_here(kind) else found(kind, state)
        return found


def _is_defined_here(kind: type) -> bool:
    found: object = sys.modules.get(kind.__module__)
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kind
