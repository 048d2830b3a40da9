"""report.html: one self-contained page, drawn from report.json. It has no script and loads nothing."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from xgbjob_api.protocol.report import split_metric
from xgbjob_worker.output.chart import learning_curve, workers_over_time

TOP_FEATURES = 20
STYLE = """
:root { color-scheme: light dark; --ink: light-dark(#1c2430, #e4e8ee); --soft: light-dark(#5d6877, #9aa5b4);
  --line: light-dark(#dfe3e9, #333c49); --card: light-dark(#fff, #1b212b); --train: #3b82f6;
  --validation: #f97316; --best: #16a34a; --recovery: #dc2626; }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: light-dark(#f4f6f9, #11151c);
  max-width: 1120px; margin: 0 auto; padding: 24px 16px; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 26px } h2 { margin: 0 0 10px; font-size: 15px } header p { margin: 2px 0 16px }
header p, th, small { color: var(--soft); font-weight: normal }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 440px), 1fr)); gap: 14px }
section, .notice { background: var(--card); border: 1px solid var(--line); border-radius: 8px;
  padding: 14px 16px }
.notice { border-left: 4px solid var(--validation) } .failure { border-left-color: var(--recovery) }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: 3px 10px 3px 0 } td:has(.bar) { width: 45% }
td:first-child { width: 36% } td { vertical-align: top } samp { white-space: pre-wrap; font-size: 12px }
.bar { height: 10px; min-width: 1px; border-radius: 2px; background: var(--train) }
svg { width: 100%; font-size: 11px } svg text { fill: var(--soft) } svg line { stroke: var(--line) }
svg polyline { fill: none; stroke-width: 2; stroke-linecap: round; stroke: currentColor }
svg .train { color: var(--train) } svg .validation { color: var(--validation) }
svg .best { color: var(--best) } svg .recovery { color: var(--recovery) }
svg g[class] text { fill: currentColor } svg g[class] line { stroke: currentColor; stroke-dasharray: 4 3 }
"""


class Html(str):
    """Markup of ours. Anything else that goes into the page is escaped."""


def render(report: Mapping[str, Any]) -> str:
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
    notices = [f'<p class="notice failure">{escape(failure["message"])}</p>'] if failure else []
    notices += [f'<p class="notice">{escape(warning)}</p>' for warning in report["warnings"]]
    cards = "".join(
        f"<section><h2>{escape(title)}</h2>{body}</section>" for title, body in _cards(report) if body
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(job['name'])}</title><style>{STYLE}</style>"
        f"<header><h1>{escape(job['name'])}</h1><p>{escape(' · '.join(facts))}</p></header>"
        f"{''.join(notices)}<main>{cards}</main></html>\n"
    )


def _cards(report: Mapping[str, Any]) -> Iterable[tuple[str, str]]:
    """Yields the title and the markup of each section."""
    recoveries = [recovery["round"] for recovery in report["recoveries"]]
    for metric, curves in _by_metric(report.get("history", {})).items():
        yield f"{metric} by round", learning_curve(curves, report.get("bestRound"), recoveries)
    datasets = list(dict.fromkeys([*report["rows"], *(split_metric(key)[0] for key in report["metrics"])]))
    final = _by_metric(report["metrics"])
    scores = [[metric, *(values.get(dataset) for dataset in datasets)] for metric, values in final.items()]
    yield "Final metrics", _table(scores, ["", *datasets])
    yield "Where the time went", _bars(report["timings"], "{:,.1f} s")
    gains = {name: kinds["totalGain"] for name, kinds in report.get("featureImportance", {}).items()}
    total = sum(gains.values()) or 1
    top = sorted(gains, key=lambda name: -gains[name])[:TOP_FEATURES]
    yield "Feature importance, by share of gain", _bars({name: gains[name] / total for name in top}, "{:.1%}")
    if len(sizes := report.get("sizes", ())) > 1:
        steps = [(size["seconds"], size["workers"]) for size in sizes]
        yield "Workers over time", workers_over_time(steps, sum(report["timings"].values()))
    yield "Recoveries", _table(_causes(report["recoveries"]), ["went on from", "cause"])
    yield "This run", _table(_facts(report))


def _causes(recoveries: Sequence[Mapping[str, Any]]) -> Iterable[Sequence[Any]]:
    """Yields a row for each cause of each recovery."""
    for recovery in recoveries:
        when = f"round {recovery['round']}, after {recovery['seconds']:.1f} s"
        for cause in recovery["causes"]:
            yield when, Html(f"<b>{escape(cause['reason'])}</b> <samp>{escape(cause['message'])}</samp>")
            when = ""


def _facts(report: Mapping[str, Any]) -> list[Sequence[Any]]:
    devices = sorted(
        {worker.get("device", "the script's device").partition(":")[0] for worker in report["workers"]}
    )
    return [
        ("ranks", f"{len(report['workers'])} on {', '.join(devices)}"),
        ("recoveries", len(report["recoveries"]) or "none"),
        *report.get("params", {}).items(),
        *report["versions"].items(),
        *([("model SHA-256", report["model"]["sha256"])] if report["model"] else []),
        *([("trees SHA-256", trees)] if (trees := (report["model"] or {}).get("treesSha256")) else []),
    ]


def _by_metric(values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    grouped: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        dataset, metric = split_metric(key)
        grouped.setdefault(metric, {})[dataset] = value
    return grouped


def _bars(values: Mapping[str, float], form: str) -> str:
    longest = max(values.values(), default=0) or 1
    return _table(
        [name, form.format(value), Html(f'<div class="bar" style="width:{value / longest:.1%}"></div>')]
        for name, value in values.items()
    )


def _table(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{_cell(cell)}</td>' for cell in row)}</tr>" for row in rows)
    head = "".join(f"<th>{escape(title)}</th>" for title in header)
    return body and f"<table>{head and f'<tr>{head}</tr>'}{body}</table>"


def _cell(value: Any) -> str:
    if isinstance(value, Html):
        return value
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else escape(str(value))
