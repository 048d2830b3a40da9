"""Base classes for what users write (strict) and for what our own parts exchange (tolerant)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel


class Record(BaseModel):
    """A camelCase document. Unknown fields are ignored, so releases can read each other's."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        defer_build=True,
    )

    def document(self) -> dict[str, Any]:
        """The JSON form, without unset optional fields."""
        return self.model_dump(mode="json", exclude_none=True)

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed, which is not validated."""
        return self.model_copy(update=changes)


@dataclass(frozen=True)
class Rule:
    """A check across fields, in CEL for the API server and in Python for everyone else."""

    message: str
    cel: str
    holds: Callable[[Any], bool]


_STORED = object()


class Section(Record):
    """A part of a manifest. An unknown field is taken to be misspelt, and is refused."""

    model_config = ConfigDict(extra="forbid")

    rules: ClassVar[tuple[Rule, ...]] = ()

    @classmethod
    def stored(cls, document: Any) -> Self:
        """Reads what some release has admitted, which may have had more fields, or fewer rules."""
        return cls.model_validate(document, extra="ignore", context=_STORED)

    @model_validator(mode="after")
    def _obey_rules(self, info: ValidationInfo) -> Self:
        if info.context is not _STORED:
            for rule in self.rules:
                if not rule.holds(self):
                    raise ValueError(rule.message)
        return self


def at_most_one(*fields: str, message: str) -> Rule:
    """A rule that at most one of the optional `fields` is set."""
    present = ", ".join(f"has(self.{to_camel(field)})" for field in fields)
    return Rule(
        message,
        f"[{present}].filter(given, given).size() <= 1",
        lambda section: sum(getattr(section, field) is not None for field in fields) <= 1,
    )
