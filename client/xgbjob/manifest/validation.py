"""Turns pydantic's errors into a line for each field, with what was probably meant."""

from collections.abc import Iterator
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from xgbjob_api.cronjob import CronJobSpec, XGBoostCronJob
from xgbjob_api.job import XGBoostJob
from xgbjob_api.spec import JobSpec
from xgbjob_api.spec.federated import ROWS_LINE_UP
from xgbjob_api.spec.placeholders import PLACEHOLDER_RULES
from xgbjob_api.text import printable

_MOST_LINES = 20
_TEMPLATE = ["spec", "jobTemplate"]
_UNION_BRANCHES = ("int", "str", "float", "dict")
_QUANTITIES = ("cpu", "memory", "scratch", "size")
_METADATA = (
    *("name", "generateName", "namespace", "labels", "annotations", "finalizers", "ownerReferences"),
    *("uid", "generation", "resourceVersion", "managedFields", "creationTimestamp", "deletionTimestamp"),
)
_ADVICE = {
    "missing": "this field is required",
    "model_type": "must hold fields, indented below it",
    "dict_type": "must hold fields, indented below it",
    "list_type": "must be a list, such as [a, b]",
}


def describe(invalid: ValidationError, spec: type[BaseModel] = JobSpec) -> str:
    """Returns one line for each field that is wrong. `spec` is the model of the resource's."""
    lines: dict[str, str] = {}
    for error in invalid.errors():
        location = [part for part in error["loc"] if not _is_branch(part, error)]
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
        names, within = [part for part in location if isinstance(part, str)], spec
        if spec is CronJobSpec and names[:3] == [*_TEMPLATE, "spec"]:
            names, within = names[len(_TEMPLATE) :], JobSpec
        lines.setdefault(path, _advice(error, names, within))
    return "\n".join(
        printable(f"{path}: {advice}".removeprefix(": "))
        for path, advice in list(lines.items())[:_MOST_LINES]
    )


def server_side_errors(document: dict[str, Any], job: XGBoostJob | XGBoostCronJob) -> Iterator[str]:
    """Yields the errors that the models let pass and the cluster would not."""
    for name in document["metadata"]:
        if name not in _METADATA:
            close = get_close_matches(name, _METADATA, n=1)
            yield f"metadata.{printable(name)}: unknown field" + (
                f": did you mean {close[0]}?" if close else ""
            )
    if isinstance(job, XGBoostJob):  # A schedule's template has these among its rules.
        if not ROWS_LINE_UP.holds(job):
            yield f"spec.federated: {ROWS_LINE_UP.message}"
        yield from (rule.message for rule in PLACEHOLDER_RULES if not rule.holds(job))
        try:
            job.with_windows(datetime.now(UTC))
        except ValueError as error:
            yield str(error)
    yield from _booleans_as_numbers(document["spec"], job.spec.document(), "spec")


def _booleans_as_numbers(written: Any, read: Any, path: str) -> Iterator[str]:
    """Yields an error for each boolean that pydantic has read as a number."""
    if isinstance(written, dict):
        for name in written.keys() & read.keys():
            yield from _booleans_as_numbers(written[name], read[name], f"{path}.{name}")
    elif isinstance(written, bool) and not isinstance(read, bool):
        yield f"{path}: must be a number, not {str(written).lower()}"


def _is_branch(part: int | str, error: ErrorDetails) -> bool:
    """Whether a part of an error's location names a union's branch, and no field."""
    return part in _UNION_BRANCHES and (error["type"] != "extra_forbidden" or part != error["loc"][-1])


def _advice(error: ErrorDetails, names: list[str], spec: type[BaseModel]) -> str:
    kind, given = error["type"], error["input"]
    if kind == "extra_forbidden":
        return f"unknown field{_suggestion(names, spec)}"
    if names == ["metadata", "name"] and kind == "string_pattern_mismatch":
        return "use lower-case letters, digits, - and ., and start and end with a letter or digit"
    if names and names[-1] in _QUANTITIES and isinstance(given, float):
        return "write a whole number or a quantity, such as 2, 500m or 32Gi"
    if names == ["spec", "train", "threshold"] and kind in ("float_parsing", "float_type"):
        return "write a number, or a goal such as {maximize: f1}, {precision: 0.9} or {recall: 0.8}"
    if kind == "string_type" and isinstance(given, int | float):
        return f'must be text: write "{given}" in quotes'
    if kind in _ADVICE:
        return _ADVICE[kind]
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)
    return f"{message}, not {given!r:.60}" if isinstance(given, str | int | float) else message


def _suggestion(names: list[str], spec: type[BaseModel]) -> str:
    """Suggests the field that was meant: one elsewhere in the spec, or one spelt much the same."""
    *parent, name = names
    fields = [["apiVersion"], ["kind"], ["metadata"], ["spec"], *_fields(spec, ["spec"])]
    fields = [path for path in fields if "parties" not in path[:-1] or "federated" in parent]
    siblings = {path[-1].lower(): path[-1] for path in fields if path[:-1] == parent}
    wanted = name.lower().replace("_", "").replace("-", "")
    elsewhere = [".".join(path) for path in fields if path[-1].lower() == wanted]
    if elsewhere and wanted not in siblings:
        return f": did you mean {' or '.join(elsewhere)}?"
    if close := get_close_matches(wanted, siblings, n=1):
        return f": did you mean {siblings[close[0]]}?"
    hint = "; XGBoost's parameters go under params" if parent == ["spec", "train"] else ""
    return f"; the fields here are {', '.join(siblings.values())}{hint}"


def _fields(model: type[BaseModel], path: list[str]) -> Iterator[list[str]]:
    """Yields the path of every field in and below a model."""
    model.model_rebuild()
    for name, field in model.model_fields.items():
        yield (here := [*path, field.alias or name])
        for section in _models(field.annotation):
            yield from _fields(section, here)


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yields the models that a type annotation mentions."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)
