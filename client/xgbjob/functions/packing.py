"""Turns a function and its arguments into the manifest of a job."""

import contextlib
import functools
import os
import secrets
import site
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from types import ModuleType
from typing import Any, TypedDict

import cloudpickle

from xgbjob.errors import XgbjobError
from xgbjob.naming import slug
from xgbjob_api.base import Record
from xgbjob_api.job import GROUP, XGBoostJob
from xgbjob_api.spec import Resources
from xgbjob_worker.calls import pickles
from xgbjob_worker.calls.payloads import PYTHON, Payload, TooLargeError

FUNCTION_LABEL = f"{GROUP}/function"
_SUBMITTED = f"{GROUP}/submitted"
"""Orders the calls of one second, which their creation times do not."""

_OURS = ("xgbjob", "xgbjob_api", "xgbjob_worker", "__main__")
_registry_lock = threading.RLock()


class Options(TypedDict, total=False):
    """The keyword arguments of `Executor` and `remote`."""

    namespace: str | None
    context: str | None
    kubeconfig: str | None
    local: bool
    image: str | None
    resources: Mapping[str, int | str] | Resources | None
    workers: int
    service_account: str | None
    env: Mapping[str, str] | Sequence[Mapping[str, Any]] | None
    env_from: Sequence[Mapping[str, Any]] | None
    template: Mapping[str, Any] | None
    run_policy: Mapping[str, Any] | None
    storage: str | os.PathLike[str] | None
    keep_alive_seconds: int | None


def job_template(options: Options) -> XGBoostJob:
    """Returns the job that `pack` fills in for each call.

    Raises for options that no call could be made with.
    """
    from xgbjob import manifest

    if unknown := sorted(options.keys() - Options.__optional_keys__):
        raise TypeError(f"there is no option {unknown[0]}: use {', '.join(Options.__annotations__)}")
    env, resources, storage = options.get("env"), options.get("resources"), options.get("storage")
    if isinstance(env, Mapping):
        env = [{"name": name, "value": str(value)} for name, value in env.items()]
    function = {"name": "call", "python": PYTHON, "sha256": "0" * 64, "payload": ""}
    spec = {
        "function": function
        | {"storage": storage and os.fspath(storage), "keepAliveSeconds": options.get("keep_alive_seconds")},
        "image": options.get("image"),
        "resources": resources.document() if isinstance(resources, Record) else resources,
        "workers": options.get("workers"),
        "serviceAccountName": options.get("service_account"),
        "env": env,
        "envFrom": options.get("env_from"),
        "template": options.get("template"),
        "runPolicy": {"backoffLimit": 2, **(options.get("run_policy") or {})},
    }
    return manifest.load({"metadata": {"name": "call"}, "spec": spec}).job


def pack(
    template: XGBoostJob,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    run: tuple[str, str] | None,
) -> XGBoostJob:
    """Returns the job of one call. `run` is the experiment and name of the open run, if any."""
    assert template.spec.function
    if not callable(function):
        raise TypeError(
            f"submit takes a function and then its arguments, and got a {type(function).__name__}"
        )
    name = _name(function)
    try:
        with _own_modules_by_value():
            content = pickles.dumps(run) + pickles.dumps((function, args, kwargs))
        payload = Payload.send(content, template.spec.function.storage)
    except TooLargeError as error:
        raise XgbjobError(f"the call of {name} is {error}") from None
    except OSError as error:
        raise XgbjobError(f"the call of {name} cannot be stored: {error}") from None
    stem = slug(name, "function")
    metadata = template.metadata.replace(
        name=f"{stem}-{secrets.token_hex(4)}",
        labels={FUNCTION_LABEL: stem},
        annotations={_SUBMITTED: datetime.now(UTC).isoformat(timespec="microseconds")},
    )
    call = template.spec.function.replace(name=name[:256], sha256=payload.sha256, payload=payload.payload)
    return template.replace(metadata=metadata, spec=template.spec.replace(function=call))


def submitted_at(job: XGBoostJob) -> str:
    """Returns the time at which the call was submitted, as text that sorts."""
    return (job.metadata.annotations or {}).get(_SUBMITTED, "")


def _name(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", None) or type(function).__name__)


@contextlib.contextmanager
def _own_modules_by_value() -> Iterator[None]:
    """Makes cloudpickle send the code of the user's own modules.

    It would send only the name of what can be imported, but the image has none of the user's files.
    """
    with _registry_lock:
        registered = cloudpickle.list_registry_pickle_by_value()
        own = [module for module in _own_modules() if module.__name__ not in registered]
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)


def _own_modules() -> Iterator[ModuleType]:
    """Yields the modules that were imported from source files outside the Python installation."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    installed = tuple(f"{folder}/" for folder in folders)
    for name, module in list(sys.modules.items()):
        about = vars(module) if type(module) is ModuleType else {}
        file = str(about.get("__file__"))
        own = file.endswith(".py") and not file.startswith(installed) and "-packages/" not in file
        if own and about.get("__name__") == name and name.partition(".")[0] not in _OURS:
            yield module
