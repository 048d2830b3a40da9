"""The field reference, written from the CRD so that it says what the API server enforces."""

from collections.abc import Iterator

from hack.generate.crd import MUTABLE, MUTABLE_WHILE_SUSPENDED
from hack.generate.schema import INT_OR_STRING, RULES, Schema
from xgbjob_api.cronjob import CRON_KIND
from xgbjob_api.job import GROUP, KIND, VERSION

_SAME_AS = {f"{CRON_KIND}.spec.jobTemplate.spec": "spec"}
"""Sections that are written once, under another path."""


def reference(job: Schema, cron: Schema, run: Schema) -> str:
    parts = _root(job)["properties"] | {crd["spec"]["names"]["kind"]: _root(crd) for crd in (cron, run)}
    introduction = [
        f"# {KIND} reference",
        f"`apiVersion: {GROUP}/{VERSION}`, `kind: {KIND}`, short name `xgbjob`."
        " On a cluster, `kubectl explain xgbjob.spec` shows the same text.",
        f"Once a job exists, {_listed(MUTABLE)} can change at any time, and"
        f" {_listed(MUTABLE_WHILE_SUSPENDED)} while it is suspended."
        " Everything else is fixed, and so is whether the job uses GPUs.",
        "A quantity is a whole number or a string with a unit, such as `2`, `500m` or `32Gi`."
        " A location is `pvc://CLAIM/path`, `s3://`, `gs://`, `az://`, `https://` or a plain path.",
    ]
    sections = [block for name, schema in parts.items() for block in _section(name, schema)]
    return "\n\n".join(introduction + sections) + "\n"


def _root(crd: Schema) -> Schema:
    return dict(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"])


def _section(path: str, schema: Schema) -> Iterator[str]:
    fields = schema["properties"]
    nested = {
        name: (f"{path}.{name}{suffix}", inner)
        for name, field in fields.items()
        for suffix, inner in (
            ("", field),
            ("[]", field.get("items", {})),
            (".*", field.get("additionalProperties", {})),
        )
        if "properties" in inner
    }
    rows = ["| field | type | description |", "| --- | --- | --- |"]
    for name, field in fields.items():
        label = f"[`{name}`](#{_anchor(nested[name][0])})" if name in nested else f"`{name}`"
        kind = ", ".join(
            [_type(field), *_limits(field), *["required"] * (name in schema.get("required", ()))]
        )
        description = field["description"].replace("|", r"\|")
        rows.append(f"| {label} | {kind} | {description} |")
    yield f"## `{path}`"
    yield schema["description"]
    yield "\n".join(rows)
    messages = dict.fromkeys(
        rule["message"] for rule in schema.get(RULES, ()) if "oldSelf" not in rule["rule"]
    )
    if messages:
        yield "Checked at `kubectl apply`:\n\n" + "\n".join(f"- {message}" for message in messages)
    for inner_path, inner in nested.values():
        if inner_path not in _SAME_AS:
            yield from _section(inner_path, inner)


def _type(field: Schema) -> str:
    if "enum" in field:
        return _listed(field["enum"], "or")
    if INT_OR_STRING in field:
        return "quantity" if RULES in field else "name or position"
    if "properties" in field and "type" not in field:
        return "number or object"
    if "items" in field:
        return f"list of {_type(field['items'])}"
    if "additionalProperties" in field:
        return f"map of {_type(field['additionalProperties'])}"
    return "time" if field.get("format") == "date-time" else str(field.get("type", "any"))


def _limits(field: Schema) -> Iterator[str]:
    if "minimum" in field:
        yield f"{'>' if field.get('exclusiveMinimum') else '≥'} {field['minimum']}"
    if "maximum" in field:
        yield f"{'<' if field.get('exclusiveMaximum') else '≤'} {field['maximum']}"
    if "maxItems" in field:
        yield f"at most {field['maxItems']}"


def _listed(names: tuple[str, ...], last: str = "and") -> str:
    *most, final = (f"`{name}`" for name in names)
    return f"{', '.join(most)} {last} {final}" if most else final


def _anchor(path: str) -> str:
    return "".join(filter(str.isalnum, _SAME_AS.get(path, path))).lower()
