"""Parses YAML as a manifest's author means it, within limits on size and depth.

PyYAML follows YAML 1.1, where `1e-3` is text, `no` and `12:30` are not, and the last of two equal keys
wins in silence. In a manifest those are a learning rate, a label value, a time and an error.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from xgbjob.errors import ManifestError

MOST_BYTES = 1 << 20
MOST_VALUES = 200_000
MOST_CHARACTERS = 4 << 20
"""This and `MOST_VALUES` hold for all of a file's documents together, with their aliases written out."""
DEEPEST = 50

_TAG = "tag:yaml.org,2002:"
_EXPONENT = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)[eE][-+]?\d+")
_TEXT_UNDER = ("metadata.", "spec.data.", "spec.federated.", "spec.env[", "spec.predict.", "spec.script.")
"""Where `yes`, `no`, `on` and `off` are names and values. Boolean fields there still accept them."""
_COMMON_ERRORS = {
    rb"^ *\t": "is indented with a tab: YAML needs spaces",
    rb"\xc2\xa0": "has a no-break space, as text from a web page may: type a plain one",
    rb"^```": "is a Markdown fence: remove it",
}


def parse(content: bytes) -> list[Any]:
    """Returns every document that is not empty."""
    if len(content) > MOST_BYTES:
        raise ManifestError("this is over 1 MiB, which is more than a manifest may be")
    try:
        _refuse_depth(content)
        return [document for document in _documents(content) if document is not None]
    except yaml.MarkedYAMLError as error:
        raise ManifestError(_explain(error, content)) from None
    except yaml.YAMLError:
        raise ManifestError("this is not text in UTF-8: save the manifest as UTF-8") from None
    except ValueError as error:
        raise ManifestError(f"a value cannot be read: {error}") from None


def _refuse_depth(content: bytes) -> None:
    """Refuses deep nesting before it is composed.

    libyaml's composer recurses in C, where too much nesting ends the process.
    """
    depth = 0
    for event in yaml.parse(content, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > DEEPEST:
            raise ManifestError(f"values are nested more than {DEEPEST} deep")


def _documents(content: bytes) -> Iterator[Any]:
    """Checks and constructs each document, counting what its aliases expand to."""
    values = characters = 0
    for root in yaml.compose_all(content, yaml.CSafeLoader):
        for path, node in _walk(root, "", 0):
            values += 1
            if isinstance(node, yaml.MappingNode):
                _check_keys(node, path)
                characters += sum(len(key.value) for key, _ in node.value)
            elif isinstance(node, yaml.ScalarNode):
                _retag(node, path)
                characters += len(node.value)
            if values > MOST_VALUES:
                raise ManifestError(f"the manifest expands to more than {MOST_VALUES} values")
            if characters > MOST_CHARACTERS:
                raise ManifestError(f"the manifest expands to more than {MOST_CHARACTERS >> 20} MiB of text")
        yield yaml.constructor.SafeConstructor().construct_document(root)


def _walk(node: yaml.Node, path: str, depth: int) -> Iterator[tuple[str, yaml.Node]]:
    """Yields a node and all below it, each with its field path."""
    if depth > DEEPEST:
        raise ManifestError(f"values are nested more than {DEEPEST} deep")
    yield path, node
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from _walk(value, f"{path}.{key.value:.253}".lstrip("."), depth + 1)
    elif isinstance(node, yaml.SequenceNode):
        for position, value in enumerate(node.value):
            yield from _walk(value, f"{path}[{position}]", depth + 1)


def _check_keys(mapping: yaml.MappingNode, path: str) -> None:
    """Refuses repeated keys and unfilled placeholders, and makes every key text."""
    lines: dict[str, int] = {}
    for key, _ in mapping.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise ManifestError(f"{path}: line {line} has a value in braces: fill it in, or put it in quotes")
        if key.value in lines:
            field = f"{path}.{key.value:.253}".lstrip(".")
            raise ManifestError(f"{field}: set twice, on lines {lines[key.value]} and {line}: remove one")
        if key.tag != f"{_TAG}merge":
            key.tag, lines[key.value] = f"{_TAG}str", line


def _retag(node: yaml.ScalarNode, path: str) -> None:
    """Gives a scalar the type that its author meant, where YAML 1.1 guesses another."""
    kind, text = node.tag.removeprefix(_TAG), node.value
    if kind.startswith("!"):
        raise ManifestError(f'{path}: YAML takes {kind} for a tag: write "{kind}" in quotes')
    if kind == "float" and text.lower().endswith((".nan", ".inf")):
        raise ManifestError(
            f"{path}: {text} cannot be stored in a resource: write a number, or put it in quotes"
        )
    if kind == "str" and not node.style and _EXPONENT.fullmatch(text):
        node.tag = f"{_TAG}float"
    in_job = path.removeprefix("spec.jobTemplate.")
    word = kind == "bool" and text.lower() not in ("true", "false") and in_job.startswith(_TEXT_UNDER)
    if word or kind in ("timestamp", "value") or (kind in ("int", "float") and ":" in text):
        node.tag = f"{_TAG}str"


def _explain(error: yaml.MarkedYAMLError, content: bytes) -> str:
    """Words a syntax error, naming its usual cause where the line shows one."""
    mark = error.problem_mark
    if mark is None:
        return f"this is not YAML: {error.problem}"
    lines = content.splitlines()
    for number in (mark.line, mark.line - 1):  # The parser may notice only on the next line.
        for pattern, advice in _COMMON_ERRORS.items():
            if 0 <= number < len(lines) and re.search(pattern, lines[number]):
                return f"line {number + 1} {advice}"
    begun = error.context_mark
    context = f" ({error.context}, from line {begun.line + 1})" if begun and error.context else ""
    return (
        f"line {mark.line + 1}, column {mark.column + 1}: {error.problem}{context}. "
        "Check the indentation, and put values with any of : # * > { [ in quotes"
    )
