"""The charts of held-out rows. Each draws what its kind of objective has, and otherwise nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from xgbjob_worker.output.html_report.chart import Axis, Chart, Point
from xgbjob_worker.output.html_report.markup import Card, Document, Html, figures, number, percent

DIAGONAL = [(0, 0), (1, 1)]


def summaries(report: Document) -> Iterator[Card]:
    """What stands beside the final metrics."""
    rule = report.get("data", {}).get("label", {}).get("positive")
    confusion = partial(_confusion, names=["negative", "positive"] if rule else None)
    drawers = {"coverage": _coverage, "positions": _positions, "survival": _survival, "classes": _classes}
    yield from _cards(report, {"confusion": confusion, **drawers})


def charts(report: Document) -> Iterator[Card]:
    drawers = {
        "curve": _curves,
        "classes": _class_curves,
        "calibration": _calibration,
        "residuals": _residuals,
    }
    yield from _cards(report, drawers)


def _cards(report: Document, drawers: Mapping[str, Callable[[Document], Iterator[Card]]]) -> Iterator[Card]:
    """Gives each drawer the data sets that have its finding."""
    for key, draw in drawers.items():
        if having := {name: found for name, found in report.get("heldOut", {}).items() if found.get(key)}:
            yield from draw(having)


def _confusion(found: Document, names: list[str] | None) -> Iterator[Card]:
    dataset, confusion = _last(found, "confusion")
    names = names or ["all others" if name is None else str(name) for name in confusion["classes"]]
    rows = (
        [f"is {name}", *(_heat(cell, sum(cells)) for cell in cells)]
        for name, cells in zip(names, confusion["matrix"], strict=True)
    )
    at = "" if confusion.get("threshold") is None else f" at a threshold of {number(confusion['threshold'])}"
    unit = "Sums of weights" if confusion["weighted"] else "Rows"
    note = f"{unit}, by their class and the one predicted{at}."
    if "recall" in confusion:
        note += f" Precision is {percent(confusion['precision'])}, and recall {percent(confusion['recall'])}."
    header = ["", *(f"predicted {name}" if len(names) < 4 else name for name in names)]
    yield Card(
        f"Confusion, on the {dataset} rows", figures(rows, header), note, "full" if len(names) > 6 else "half"
    )


def _curves(found: Document) -> Iterator[Card]:
    roc, gains = _curve_charts()
    for dataset, each in found.items():
        _draw_curve(roc, gains, dataset, each["curve"], dataset)
    dataset, curve = _last(found, "curve")
    gains.line("guide", [(0, curve["precision"][-1]), (1, curve["precision"][-1])], "chance")
    if point := found[dataset].get("confusion"):
        name = "decision" if point["threshold"] is None else f"threshold {number(point['threshold'])}"
        roc.dots("best", [(point["falsePositiveRate"], point["recall"])], name, 5)
        gains.dots("best", [(point["recall"], point["precision"])], name, 5)
    yield Card("ROC", roc.markup(), width="third")
    yield Card("Precision and recall", gains.markup(), width="third")


def _classes(found: Document) -> Iterator[Card]:
    dataset, classes = _last(found, "classes")
    names = ["precision", "recall", "f1"]
    rows = ([str(each["class"]), f"{each['rows']:,}", *(number(each[n]) for n in names)] for each in classes)
    cut = None in found[dataset]["confusion"]["classes"]
    note = f"The {len(classes)} most frequent classes." if cut else ""
    yield Card(f"By class, on the {dataset} rows", figures(rows, ["", "rows", *names]), note)


def _class_curves(found: Document) -> Iterator[Card]:
    dataset, classes = _last(found, "classes")
    roc, gains = _curve_charts()
    if drawn := [each for each in classes if each.get("curve")]:
        for place, each in enumerate(drawn):
            _draw_curve(roc, gains, f"series{place}", each["curve"], str(each["class"]))
        note = f"Each class against the rest, on the {dataset} rows."
        yield Card("ROC", roc.markup(), note, "third")
        yield Card("Precision and recall", gains.markup(), note, "third")


def _calibration(found: Document) -> Iterator[Card]:
    of_top = any("classes" in each for each in found.values())
    across = "probability of the predicted class" if of_top else "predicted probability"
    chart = Chart(Axis(across), Axis("share that is right" if of_top else "share that is positive"))
    chart.line("guide", DIAGONAL)
    for dataset, each in found.items():
        bins = each["calibration"]
        chart.line(dataset, _points(bins, "predicted", "observed"), dataset)
        for point, rows in zip(_points(bins, "predicted", "observed"), bins["rows"], strict=True):
            chart.dots(dataset, [point], radius=2.5 + 4.5 * (rows / max(bins["rows"])) ** 0.5)
    yield Card("Calibration", chart.markup(), "A larger dot has more rows.", "third")


def _coverage(found: Document) -> Iterator[Card]:
    chart = Chart(Axis("quantile"), Axis("share of labels at or below"))
    chart.line("guide", DIAGONAL, "ideal")
    for dataset, each in found.items():
        chart.dots(dataset, _points(each["coverage"], "alpha", "observed"), dataset, 5)
    dataset, coverage = _last(found, "coverage")
    crossed = f"Quantiles are out of order in {percent(coverage['crossed'])} of the {dataset} rows."
    yield Card("Coverage", chart.markup(), crossed if len(coverage["alpha"]) > 1 else "")


def _residuals(found: Document) -> Iterator[Card]:
    groups = {dataset: each["residuals"]["byPrediction"] for dataset, each in found.items()}
    values = [value for each in groups.values() for value in (*each["predicted"], *each["observed"])]
    chart = Chart(Axis.around("mean prediction", values), Axis.around("mean label", values))
    chart.line("guide", [(end, end) for end in (chart.up.low, chart.up.high)])
    for dataset, each in groups.items():
        chart.line(dataset, _points(each, "predicted", "observed"), dataset)
        chart.dots(dataset, _points(each, "predicted", "observed"), radius=3)
    dataset, residuals = _last(found, "residuals")
    of = "" if residuals.get("alpha") is None else f" The prediction is that for {residuals['alpha']:g}."
    yield Card("Label by prediction", chart.markup(), f"Rows are grouped by their prediction.{of}", "third")

    each = groups[dataset]
    means = [seen - predicted for predicted, seen in zip(each["predicted"], each["observed"], strict=True)]
    bands = [[mean + side * std for mean, std in zip(means, each["std"], strict=True)] for side in (-1, 1)]
    chart = Chart(
        Axis.around("mean prediction", each["predicted"]), Axis.around("residual", bands[0] + bands[1])
    )
    chart.line(dataset, zip(each["predicted"], means, strict=True), f"{dataset} mean")
    for band, name in zip(bands, ("± standard deviation", ""), strict=True):
        chart.line("guide", zip(each["predicted"], band, strict=True), name)
    yield Card("Residuals by prediction", chart.markup(), "A residual is label minus prediction.", "third")

    histogram = residuals["histogram"]
    edges, shares = histogram["edges"], histogram["shares"]
    chart = Chart(Axis.around("residual", edges), Axis("share of rows", 0, max(shares) or 1))
    chart.columns(dataset, edges, shares)
    note = f"Mean {number(residuals['mean'])}, standard deviation {number(residuals['std'])}."
    if beyond := histogram["below"] + histogram["above"]:
        note += f" {percent(beyond)} lie beyond the chart."
    yield Card(f"Residuals, on the {dataset} rows", chart.markup(), note, "third")


def _positions(found: Document) -> Iterator[Card]:
    _, last = _last(found, "positions")
    values = [value for each in found.values() for n in ("label", "ideal") for value in each["positions"][n]]
    places = Axis("position in the query", 0.5, len(last["label"]) + 0.5, whole=True)
    chart = Chart(places, Axis.around("mean label", values))
    chart.line("best", enumerate(last["ideal"], 1), "best order")
    chart.line("guide", enumerate(last["random"], 1), "random order")
    for dataset, each in found.items():
        chart.line(dataset, list(enumerate(each["positions"]["label"], 1))[: len(last["label"])], dataset)
    yield Card(
        "Label by position", chart.markup(), "Each query's rows are in the order of the model's scores."
    )


def _survival(found: Document) -> Iterator[Card]:
    dataset, survival = _last(found, "survival")
    times = survival["times"]
    chart = Chart(Axis("time", 0, times[-1] or 1), Axis("share with no event yet"))
    kinds = {"low": "series3", "middle": "series0", "high": "series4"}
    for risk, shares in survival["byRisk"].items():
        chart.steps(kinds[risk], list(zip(times, shares, strict=True)), f"{risk} risk")
    note = (
        f"Kaplan-Meier curves of {survival['rows']:,} rows, in thirds by predicted risk. "
        f"Concordance is {number(survival['concordance'])}, and {percent(survival['censored'])} are censored."
    )
    yield Card(f"Survival, on the {dataset} rows", chart.markup(), note)


def _curve_charts() -> tuple[Chart, Chart]:
    roc = Chart(Axis("false positive rate"), Axis("true positive rate"))
    roc.line("guide", DIAGONAL)
    return roc, Chart(Axis("recall"), Axis("precision"))


def _draw_curve(roc: Chart, gains: Chart, kind: str, curve: Document, name: str) -> None:
    roc.line(kind, [(0, 0), *_points(curve, "falsePositiveRate", "recall")], name)
    gains.line(kind, [(0, curve["precision"][0]), *_points(curve, "recall", "precision")], name)


def _last(found: Document, key: str) -> tuple[str, Any]:
    """A finding of the test rows, or else of the validation rows."""
    dataset = list(found)[-1]
    return dataset, found[dataset][key]


def _points(columns: Document, across: str, up: str) -> Iterable[Point]:
    return zip(columns[across], columns[up], strict=True)


def _heat(value: float, total: float) -> Html:
    return Html(f'<div class="heat" style="--share:{0.55 * value / (total or 1):.0%}">{number(value)}</div>')
