"""The run: where the time went, what befell the job, and what it ran with."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from xgbjob_worker.output.html_report.chart import workers_over_time
from xgbjob_worker.output.html_report.markup import Card, Document, Html, bars, facts


def cards(report: Document) -> Iterator[Card]:
    yield Card("Where the time went", bars(report["timings"], "{:,.1f} s"))
    yield Card("This run", facts(_facts(report)))
    if len(sizes := report.get("sizes", ())) > 1:
        steps = [(size["seconds"], size["workers"]) for size in sizes]
        yield Card("Workers over time", workers_over_time(steps, sum(report["timings"].values())))
    yield Card("Recoveries", facts(_causes(report["recoveries"]), ["went on from", "cause"]))


def _causes(recoveries: Sequence[Document]) -> Iterator[Sequence[Any]]:
    """Yields a row for each cause of each recovery."""
    for recovery in recoveries:
        trial = "" if recovery.get("trial") is None else f"trial {recovery['trial']}, "
        when = f"{trial}round {recovery['round']}, after {recovery['seconds']:.1f} s"
        for cause in recovery["causes"]:
            yield when, Html(f"<b>{escape(cause['reason'])}</b> <samp>{escape(cause['message'])}</samp>")
            when = ""


def _facts(report: Document) -> list[Sequence[Any]]:
    devices = sorted(
        {worker.get("device", "the script's device").partition(":")[0] for worker in report["workers"]}
    )
    model = report["model"] or {}
    return [
        ("ranks", f"{len(report['workers'])} on {', '.join(devices)}"),
        ("recoveries", len(report["recoveries"]) or "none"),
        *report["versions"].items(),
        ("model SHA-256", model.get("sha256")),
        ("trees SHA-256", model.get("treesSha256")),
    ]
