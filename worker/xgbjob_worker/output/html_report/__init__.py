"""report.html: one self-contained page, drawn from report.json. It has no script and loads nothing.

It has a module for each question that a reader must answer about a model, in the order of `CHAPTERS`.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from html import escape

from xgbjob_worker.output.html_report import held_out, importance, run, scores, subject, training
from xgbjob_worker.output.html_report.markup import Card, Document
from xgbjob_worker.output.html_report.style import STYLE

log = logging.getLogger(__name__)

Cards = Callable[[Document], Iterable[Card]]
CHAPTERS: dict[str, list[list[Cards]]] = {
    "What is predicted": [[subject.cards]],
    "How well": [
        [scores.promotion],
        [scores.final, held_out.summaries],
        [held_out.charts],
        [scores.folds, scores.segments],
    ],
    "From what": [[importance.cards, subject.features]],
    "How it was trained": [[training.search], [training.curves, training.parameters]],
    "The run": [[run.cards]],
}
"""Each has groups of cards, and each group starts on a line of its own."""
UNDRAWN = "A part of this page could not be drawn. Its figures are in the JSON report."


def render(report: Document) -> str:
    """Makes the page from the content of report.json."""
    job, failure = report["job"], report["failure"]
    rows = ", ".join(f"{count:,} {dataset}" for dataset, count in report["rows"].items())
    facts = [
        report["task"],
        "failed its quality gate" if failure else "succeeded",
        report["time"],
        *[f"rows: {rows}"] * bool(rows),
        *[f"positive class: {report.get('positiveClass')}"] * bool(report.get("positiveClass")),
    ]
    omitted = [f"This report has no {name}: {cause}" for name, cause in report.get("omitted", {}).items()]
    notices = [f'<p class="notice failure">{escape(failure["message"])}</p>'] if failure else []
    notices += [f'<p class="notice">{escape(warning)}</p>' for warning in [*report["warnings"], *omitted]]
    chapters = "".join(
        f"<h2>{title}</h2>{body}"
        for title, groups in CHAPTERS.items()
        if (body := "".join(_group(parts, report) for parts in groups))
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(job['name'])}</title><style>{STYLE}</style>"
        f"<header><h1>{escape(job['name'])}</h1><p>{escape(' · '.join(facts))}</p></header>"
        f"{''.join(notices)}<main>{chapters}</main></html>\n"
    )


def _group(parts: list[Cards], report: Document) -> str:
    cards = "".join(card for part in parts for card in _drawn(part, report))
    return cards and f'<div class="cards">{cards}</div>'


def _drawn(cards: Cards, report: Document) -> Iterator[str]:
    """The page is saved with the model, so a figure that it cannot draw must not cost the job its results."""
    try:
        yield from (card.markup() for card in cards(report) if card.body)
    except Exception:
        log.exception(UNDRAWN)
        yield f'<section class="full"><small>{UNDRAWN}</small></section>'
