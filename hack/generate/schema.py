"""Turns pydantic's JSON Schema into the structural dialect that a CRD needs.

That dialect has no references, no null and no unions but int-or-string, and it prunes every field
that it does not name. Whatever it has no word for is an error here, so no check is dropped in silence.
"""

import ast
import inspect
import json
import re
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from xgbjob_api import quantity
from xgbjob_api.ledger import Ledger

Schema = dict[str, Any]

RULES = "x-kubernetes-validations"
ANYTHING = "x-kubernetes-preserve-unknown-fields"
INT_OR_STRING = "x-kubernetes-int-or-string"

_SIZES = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_KEPT = {"description", "type", "format", "enum", "pattern", "required", "minimum", "maximum", RULES, *_SIZES}
_QUANTITY = {
    INT_OR_STRING: True,
    "maxLength": 32,
    RULES: [
        {
            "rule": "type(self) == int ? self > 0"
            f" : self.matches(r'{quantity.PATTERN}') && self.matches('[1-9]')",
            "message": quantity.ADVICE,
        }
    ],
}


class _WithRules(GenerateJsonSchema):
    """pydantic's schema generator, extended to carry each model's CEL rules and its fields' docstrings."""

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        model = schema["cls"]
        if model is Ledger:  # Private to the operator, and free to change between releases.
            return {"type": "object", "description": model.__doc__}
        result = super().model_schema(schema)
        for name, text in _docstrings(model).items():
            result["properties"][model.model_fields[name].alias]["description"] = text
        if rules := getattr(model, "rules", ()):
            result[RULES] = [{"rule": rule.cel, "message": rule.message} for rule in rules]
        return result

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        """An absent section defaults to an empty one, which the API server then fills with its defaults."""
        if "default_factory" not in schema:
            return super().get_default_value(schema)
        default = schema["default_factory"]()  # type: ignore[call-arg]
        return {} if isinstance(default, BaseModel) else default

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value


def _docstrings(model: type[BaseModel]) -> dict[str, str]:
    """The docstrings of a model's fields. pydantic would read them at import, which slows every start."""
    found = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(inspect.getsource(base)).body
        assert isinstance(definition, ast.ClassDef)
        for statements in pairwise(definition.body):
            match statements:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = text
    return {name: text for name, text in found.items() if name in model.model_fields}


def structural(model: type[BaseModel], *, written_by_users: bool) -> Schema:
    """The model's schema. What only the operator writes has no defaults and no required fields."""
    schema = model.model_json_schema(schema_generator=_WithRules)
    definitions = schema.pop("$defs", {})

    def convert(node: Schema, path: str) -> Schema:
        node = _flatten(node, definitions)
        if "oneOf" in node:
            number, section = (_flatten(option, definitions) for option in node.pop("oneOf"))
            return _number_or(number, convert(section | node, path), path)
        result = {key: node.pop(key) for key in list(node) if key in _KEPT} | _bounds(node)
        if "description" in result:
            result["description"] = " ".join(result["description"].split())
        default, values = node.pop("default", None), node.pop("additionalProperties", True)
        if "properties" in node:
            fields = node.pop("properties").items()
            result["properties"] = {name: convert(field, f"{path}.{name}") for name, field in fields}
            _finish_object(result, path)
        elif result.get("type") == "array":
            result["items"] = convert(node.pop("items"), f"{path}[]")
        elif result.get("type") == "object" and isinstance(values, dict):
            result["additionalProperties"] = convert(values, f"{path}.*")
        elif result.get("format") == "quantity":
            result = {"description": result.get("description", "")} | _QUANTITY
        elif sorted(option["type"] for option in node.get("anyOf", ())) == ["integer", "string"]:
            result[INT_OR_STRING] = True
        elif result.get("type", "object") == "object":
            result[ANYTHING] = True
        if unknown := node.keys() - {"title", "anyOf"}:
            raise ValueError(f"{path}: a CRD cannot express {sorted(unknown)}")
        if not written_by_users:
            result.pop("required", None)
        elif default is not None:
            _set_default(result, default)
        return result

    # A round trip gives every node its own copy, so that the YAML has no aliases.
    return dict(json.loads(json.dumps(convert(schema, model.__name__))))


def _flatten(node: Schema, definitions: dict[str, Schema]) -> Schema:
    """Inlines a reference and unwraps `X | None`. A field's own description wins over its class's."""
    node = dict(node)
    if "$ref" in node:
        return _flatten(definitions[node.pop("$ref").rpartition("/")[2]], definitions) | node
    if "anyOf" in node:
        options = [_flatten(option, definitions) for option in node.pop("anyOf")]
        options = [option for option in options if option.get("type") != "null"]
        return (options[0] if len(options) == 1 else {"anyOf": options}) | node
    return node


def _number_or(number: Schema, section: Schema, path: str) -> Schema:
    """A field that is a number, or a section with one field set. It can have no type, and so no CEL.

    Nor are its unknown fields refused as such, so it requires a known one. Numbers pass any `required`.
    """
    if number != {"type": "number"} or section.get("maxProperties") != 1 or RULES in section:
        raise ValueError(f"{path}: a CRD cannot express this union")
    del section["type"]
    return section | {ANYTHING: True, "anyOf": [{"required": [name]} for name in section["properties"]]}


def _bounds(node: Schema) -> Schema:
    result: Schema = {"enum": [node.pop("const")]} if "const" in node else {}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if exclusive in node:
            result |= {bound: node.pop(exclusive), exclusive: True}
    return result


def _set_default(schema: Schema, default: Any) -> None:
    schema["default"] = default
    if default not in ({}, []):  # `kubectl explain` shows descriptions, but not defaults.
        schema["description"] = f"{schema.get('description', '')} Default: `{json.dumps(default)}`.".lstrip()


def _finish_object(schema: Schema, path: str) -> None:
    for name, field in schema["properties"].items():
        if not field.get("description") or field["description"].startswith("Default:"):
            raise ValueError(f"{path}.{name} needs a docstring")
    if RULES in schema:
        schema[RULES] = [reach(rule, schema) for rule in schema[RULES]]


def reach(rule: dict[str, str], schema: Schema) -> dict[str, str]:
    """Lets a rule name the fields that have no type, which CEL's type checker does not know.

    It also escapes `function`, a reserved word of CEL.
    """
    text = re.sub(r"\.function\b", ".__function__", rule["rule"])
    for name, field in schema["properties"].items():
        while "items" in field:
            field = field["items"]
        if "type" not in field and INT_OR_STRING not in field:
            text = re.sub(rf"\b(self|oldSelf)\.{name}\b", rf"dyn(\1).{name}", text)
    return rule | {"rule": text}
