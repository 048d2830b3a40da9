"""Cards, tables and numbers. Every cell that is not `Html` is escaped here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, Literal

from xgbjob_api.protocol.report import split_metric

Document = Mapping[str, Any]
"""report.json, or a part of it. A number that is not finite is None there."""


class Html(str):
    """Markup of ours. Anything else that goes into the page is escaped."""


@dataclass(frozen=True)
class Card:
    """One box of the page. It is left out if its body is empty."""

    title: str
    body: Html
    note: str = ""
    width: Literal["third", "half", "full"] = "half"

    def markup(self) -> str:
        note = self.note and f"<small>{escape(self.note)}</small>"
        return f'<section class="{self.width}"><h3>{escape(self.title)}</h3>{self.body}{note}</section>'


def facts(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> Html:
    """A table of names and values, without those that have no value."""
    return _table("facts", (row for row in rows if row[1] not in (None, "", [])), header)


def figures(rows: Iterable[Sequence[Any]], header: Sequence[str]) -> Html:
    """A table of numbers, which scrolls where it does not fit."""
    rounded = ([f"{cell:.4g}" if isinstance(cell, float) else cell for cell in row] for row in rows)
    table = _table("figures", rounded, header)
    return Html(table and f'<div class="scroll">{table}</div>')


def bars(values: Mapping[str, float], form: str) -> Html:
    longest = max(values.values(), default=0) or 1
    rows = (
        [name, form.format(value), Html(f'<div class="bar" style="width:{value / longest:.1%}"></div>')]
        for name, value in values.items()
    )
    return _table("bars", rows)


def number(value: float | None) -> str:
    """Four digits, or all of a whole part that is longer."""
    if value is None:
        return "n/a"
    whole = abs(value) >= 999.95 or value == round(value)
    return f"{value:,.0f}" if whole and abs(value) < 1e12 else f"{value:#.4g}"


def percent(share: float | None) -> str:
    if share is None:
        return "n/a"
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def by_metric(values: Document) -> dict[str, dict[str, Any]]:
    """Groups `DATASET-METRIC` entries by metric, without the folds' deviations."""
    grouped: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        if not (key.endswith("-std") and key.removesuffix("-std") in values):
            dataset, metric = split_metric(key)
            grouped.setdefault(metric, {})[dataset] = value
    return grouped


def _table(kind: str, rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> Html:
    body = "".join(f"<tr>{''.join(f'<td>{_cell(cell)}</td>' for cell in row)}</tr>" for row in rows)
    head = "".join(f"<th>{escape(title)}</th>" for title in header)
    return Html(body and f'<table class="{kind}">{head and f"<tr>{head}</tr>"}{body}</table>')


def _cell(value: Any) -> str:
    if isinstance(value, Html):
        return value
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else escape(str(value))
