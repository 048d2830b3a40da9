"""What the model predicts, and from which rows and features."""

from collections.abc import Iterator
from typing import Any

from xgbjob_api.window import Window
from xgbjob_worker.output.html_report.markup import Card, Document, facts, figures, percent

LISTED_FEATURES = 200


def cards(report: Document) -> Iterator[Card]:
    if not (data := report.get("data")):
        return
    label, offset = data.get("label", {}), data.get("offset")
    roles = [
        ("label", label.get("column")),
        ("label's upper bound", label.get("upper")),
        ("positive class", report.get("positiveClass")),
        ("classes", data["classes"] if data["objective"].startswith("multi:") else None),
        ("threshold", _threshold(report.get("threshold"))),
        ("objective", data["objective"]),
        ("weight", label.get("weight")),
        ("offset", offset and (f"log({offset['column']})" if offset["log"] else offset["column"])),
        ("queries", label.get("group")),
        ("features", f"{data['features']:,}"),
        ("model", (report.get("inputModel") or {}).get("location")),
    ]
    yield Card("The target", facts(roles))
    periods = data.get("periods", {})
    spans = [(f"{name} rows", _span(period)) for name, period in periods.get("datasets", {}).items()]
    spans += [
        (f"fold {fold}", f"learns from {_span(sides['train'])}, and holds out {_span(sides['validation'])}")
        for fold, sides in enumerate(periods.get("folds", ()))
    ]
    rows = [
        *((f"data.{dataset}", location) for dataset, location in data["inputs"].items()),
        ("files", f"{len(report['files']):,}" if report.get("files") else None),
        ("filter", list(map(_condition, data.get("filter", ())))),
        ("split", _split(data["split"], data.get("gapRows", 0)) if "split" in data else None),
        *spans,
    ]
    yield Card("The rows", facts(rows))


def _condition(rule: Document) -> str:
    if "last" in rule:
        return f"{Window.model_validate(rule)} (the last {rule['last']})"
    return f"{rule['column']} {rule['op']} {rule['value']}"


def features(report: Document) -> Iterator[Card]:
    if not (listed := report.get("features")):
        return
    places = {name: place for place, name in enumerate((report.get("shap") or {}).get("importance", ()))}
    shown = sorted(listed, key=lambda feature: places.get(feature["name"], len(places)))[:LISTED_FEATURES]
    rows = (
        [
            each["name"],
            f"{each['categories']:,} categories" if "categories" in each else each["type"],
            *map(percent, each["missing"].values()),
        ]
        for each in shown
    )
    header = ["", "type", *(f"missing in {dataset}" for dataset in shown[0]["missing"])]
    count = report["data"]["features"]
    note = f"{len(shown)} of {count:,}. schema.json has all." if len(shown) < count else ""
    yield Card("Features", figures(rows, header), note, "full")


def _threshold(threshold: Any) -> str | None:
    if not threshold:
        return None
    if not (goal := threshold.get("goal")):
        return f"{threshold['value']:.6g}"
    wanted = " and ".join(
        f"the best {value}" if name == "maximize" else f"a {name} of {value}" for name, value in goal.items()
    )
    return f"{threshold['value']:.6g}, chosen on the {threshold['chosenOn']} rows for {wanted}"


def _split(split: Document, gap_rows: int) -> list[str]:
    parts = [f"{split['folds']} folds"] if "folds" in split else []
    parts += [f"{100 * split[name]:.4g}% {name}" for name in ("validation", "test") if split.get(name)]
    if "time" in split:
        gap = [f"a gap of {split['gap']} that leaves out {gap_rows:,} rows"] if "gap" in split else []
        return [*parts, f"the latest by {split['time']}", *gap]
    how = (
        f"in groups by {split['by']}"
        if "by" in split
        else "stratified"
        if split.get("stratify")
        else "at random"
    )
    return [*parts, how, f"seed {split['seed']}"]


def _span(period: Document) -> str:
    return f"{period['first']} to {period['last']}"
