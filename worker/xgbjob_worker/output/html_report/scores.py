"""The metrics: beside the baseline's, by fold and by segment."""

from collections.abc import Iterator
from typing import Any

from xgbjob_api.protocol.report import split_metric
from xgbjob_worker.output.html_report.markup import Card, Document, Html, by_metric, facts, figures, number

DATASETS = ("train", "validation", "test")


def promotion(report: Document) -> Iterator[Card]:
    if found := report.get("promotion"):
        rows = [
            ["verdict", found["verdict"]],
            [f"this model's {found['metric']}", found.get("challengerScore")],
            [f"the champion's {found['metric']}", found.get("championScore")],
            ["the champion", found.get("champion")],
            ["promoted to", found.get("model")],
        ]
        message = found["message"]
        yield Card("Champion and challenger", facts(rows), f"{message[:1].upper()}{message[1:]}.", "full")


def final(report: Document) -> Iterator[Card]:
    metrics, baseline = report["metrics"], report.get("baseline") or {}
    named = dict.fromkeys(split_metric(key)[0] for key in metrics)
    datasets = [
        *(name for name in DATASETS if name in named),
        *(name for name in named if name not in DATASETS),
    ]
    constant = by_metric(baseline.get("metrics", {}))
    compared = [name for name in datasets if any(name in values for values in constant.values())][-1:]

    def cell(key: str) -> str:
        deviation = metrics.get(f"{key}-std")
        shown = number(metrics[key]) if key in metrics else ""
        return shown if deviation is None else f"{shown} ±{deviation:.2g}"

    rows = (
        [
            metric,
            *(cell(f"{dataset}-{metric}") for dataset in datasets),
            *(number(constant.get(metric, {}).get(dataset)) for dataset in compared),
        ]
        for metric in by_metric(metrics)
    )
    note = f"The baseline {_baseline(baseline)}. It is scored on the {compared[0]} rows." if compared else ""
    if compared == ["validation"] and "crossValidation" in report and "prediction" in baseline:
        note = "The baseline predicts the constant that fits each fold's training rows best."
    yield Card("Final metrics", figures(rows, ["", *datasets, *["baseline"] * len(compared)]), note)


def folds(report: Document) -> Iterator[Card]:
    if validation := report.get("crossValidation"):
        scores = validation["metrics"]
        by_fold = zip(*(score["values"] for score in scores.values()), strict=True)
        table = [[f"fold {fold}", *map(number, values)] for fold, values in enumerate(by_fold)]
        table += [[name, *(number(score[name]) for score in scores.values())] for name in ("mean", "std")]
        yield Card(f"{validation['folds']} folds", figures(table, ["", *scores]))


def segments(report: Document) -> Iterator[Card]:
    """One table for each column, of the test rows if there are any."""
    for column, by_dataset in report.get("segments", {}).items():
        dataset, found = list(by_dataset.items())[-1]
        names = list(dict.fromkeys(name for segment in found for name in segment["metrics"]))
        rows = (
            [_value(each), f"{each['rows']:,}", *(number(each["metrics"].get(name)) for name in names)]
            for each in found
        )
        cut = any(segment.get("rest") for segment in found)
        note = "Only the most frequent values stand alone, and none that has very few rows." if cut else ""
        yield Card(f"By {column}, on the {dataset} rows", figures(rows, ["", "rows", *names]), note)


def _value(segment: Document) -> Any:
    if segment["value"] is not None:
        return segment["value"]
    return Html("<i>all other values</i>" if segment.get("rest") else "<i>missing</i>")


def _baseline(baseline: Document) -> str:
    if baseline["method"] == "random":
        return "puts each query's rows in a random order"
    values = baseline["prediction"]
    what = ", ".join(map(number, values)) if len(values) <= 5 else "the same"
    offset = " at an offset of 0" if baseline.get("withOffset") else ""
    return f"predicts {what} for every row{offset}, as fitted on the {baseline['fittedOn']} rows"
