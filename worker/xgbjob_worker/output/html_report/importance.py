"""Which features the model goes by."""

from collections.abc import Iterator

from xgbjob_worker.output.html_report.markup import Card, Document, bars

TOP_FEATURES = 20


def cards(report: Document) -> Iterator[Card]:
    if shap := report.get("shap"):
        note = (
            f"How far each feature moves the margin, up or down, on average over {shap['rows']:,} "
            f"{shap['dataset']} rows."
        )
        yield Card("SHAP importance", bars(_top(shap["importance"]), "{:.3g}"), note)
    gains = {name: _total(kinds["totalGain"]) for name, kinds in report.get("featureImportance", {}).items()}
    total = sum(gains.values()) or 1
    shares = {name: gain / total for name, gain in _top(gains).items()}
    yield Card("Share of gain", bars(shares, "{:.1%}"), "How much its splits lowered the training loss.")


def _total(gain: float | list[float] | None) -> float:
    return sum(gain) if isinstance(gain, list) else gain or 0


def _top(values: Document) -> dict[str, float]:
    known = {name: value for name, value in values.items() if value is not None}
    return {name: known[name] for name in sorted(known, key=lambda name: -known[name])[:TOP_FEATURES]}
