"""The rules that refuse a placeholder which would not be filled in, such as `{job}` or `{{name}}`."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from xgbjob_api.base import Rule
from xgbjob_api.locations import PLACEHOLDERS

_KNOWN = rf"^([^{{}}]|[{{]({'|'.join(PLACEHOLDERS)})[}}])*$"
*_FIRST, _LAST = (f"{{{name}}}" for name in PLACEHOLDERS)
UNKNOWN_PLACEHOLDER = f"has an unknown placeholder: only {', '.join(_FIRST)} and {_LAST} are filled in"


def has_unknown_placeholder(location: str | None) -> bool:
    """Whether a location has a brace that is not part of a known placeholder."""
    return not re.match(_KNOWN, location or "")


def _known(field: str) -> str:
    return f"!has({field}) || {field}.matches('{_KNOWN}')"


def _rule(field: str, cel: str, locations: Callable[[Any], Iterable[str | None]]) -> Rule:
    return Rule(
        f"{field} {UNKNOWN_PLACEHOLDER}",
        cel,
        lambda job: not any(map(has_unknown_placeholder, locations(job.spec))),
    )


PLACEHOLDER_RULES = (
    _rule("spec.output", _known("self.spec.output"), lambda spec: [spec.output]),
    _rule("spec.checkpoint.uri", _known("self.spec.checkpoint.uri"), lambda spec: [spec.checkpoint.uri]),
    _rule(
        "spec.promote.to",
        f"!has(self.spec.promote) || {_known('self.spec.promote.to')}",
        lambda spec: [spec.promote_to],
    ),
    _rule(
        "a party's output",
        f"!has(self.spec.federated) || self.spec.federated.parties.all(p, {_known('p.output')})",
        lambda spec: map(spec.worker_output, range(spec.size)),
    ),
)
"""On the whole resource, and only until it has a status: a job that is stored keeps its folder's name."""
