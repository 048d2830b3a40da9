"""How the model was trained: the search for its parameters, and its learning curves."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from xgbjob_worker.output.html_report.chart import Axis, Chart, learning_curve
from xgbjob_worker.output.html_report.markup import Card, Document, Html, by_metric, facts, figures, number

TOP_TRIALS = 10
ENDINGS = {
    "trials": "all trials were run",
    "grid": "the grid was used up",
    "budget": "the time budget ran out",
}


def search(report: Document) -> Iterator[Card]:
    if not (tuning := report.get("tuning")):
        return
    trials, space = tuning["trials"], tuning["space"]
    ranked = sorted(
        (trial for trial in trials if trial["state"] == "complete" and trial["score"] is not None),
        key=lambda trial: -trial["score"] if tuning["higherIsBetter"] else trial["score"],
    )
    yield Card("Score by trial", *_progress(tuning, ranked))
    states = Counter(trial["state"] for trial in trials)
    first = next((trial["score"] for trial in ranked if trial is trials[0]), None)
    summary = [
        ("trials", ", ".join(f"{states[s]} {s}" for s in ("complete", "pruned", "failed") if states[s])),
        ("sampler", tuning["sampler"]),
        ("ended when", ENDINGS.get(tuning["ended"], tuning["ended"])),
        ("first trial", None if first is None else f"{tuning['metric']} {number(first)}"),
        *((f"best: trial {t['trial']}", f"{tuning['metric']} {number(t['score'])}") for t in ranked[:1]),
        *((name, _range(dimension)) for name, dimension in space.items()),
    ]
    yield Card("The search", facts(summary))
    rows = (
        [
            each["trial"],
            f"{each['score']:.6g}",
            each["rounds"],
            *(each["params"].get(n, "as written") for n in space),
        ]
        for each in ranked[:TOP_TRIALS]
    )
    yield Card("The best trials", figures(rows, ["trial", tuning["metric"], "rounds", *space]), width="full")
    failed = [(f"trial {trial['trial']}", trial["error"]) for trial in trials if trial["state"] == "failed"]
    more = f"The first {TOP_TRIALS} of {len(failed)}." if len(failed) > TOP_TRIALS else ""
    yield Card("Failed trials", facts(failed[:TOP_TRIALS]), more, "full")


def curves(report: Document) -> Iterator[Card]:
    recoveries = [recovery["round"] for recovery in report["recoveries"] if recovery.get("trial") is None]
    folds = (report.get("crossValidation") or {}).get("folds")
    for metric, values in by_metric(report.get("history", {})).items():
        averaged = folds and "validation" in values
        note = f"Validation is the mean of {folds} folds, and train is the final fit." if averaged else ""
        yield Card(
            f"{metric} by round", learning_curve(values, report.get("bestRound"), recoveries), note, "third"
        )


def parameters(report: Document) -> Iterator[Card]:
    yield Card("Parameters", facts(report.get("params", {}).items()), width="third")


def _progress(tuning: Document, ranked: list[Document]) -> tuple[Html, str]:
    """Draws every trial's score and the best so far. `ranked` are the complete trials, the best first."""
    if not ranked:
        return Html(), ""
    trials, better = tuning["trials"], max if tuning["higherIsBetter"] else min
    complete = sorted((trial["trial"], trial["score"]) for trial in ranked)
    scored = sorted((t["score"] for t in trials if t["score"] is not None), reverse=tuning["higherIsBetter"])
    # A trial that has diverged would flatten all others.
    reach = 10 * abs(scored[len(scored) // 2] - scored[0]) or float("inf")
    near = [score for score in scored if abs(score - scored[0]) <= reach] + [
        complete[0][1],
        ranked[0]["score"],
    ]
    chart = Chart(
        Axis("trial", 0, trials[-1]["trial"] + 0.5, whole=True), Axis.around(tuning["metric"], near)
    )
    best = accumulate((score for _, score in complete), better)
    chart.steps(
        "best", [(trial, so_far) for (trial, _), so_far in zip(complete, best, strict=True)], "best so far"
    )
    chart.dots("guide", ((t["trial"], t["score"]) for t in trials if t["state"] == "pruned"), "pruned", 3)
    chart.dots("train", complete, "complete")
    chart.mark("best", tuning["best"], f"best: trial {tuning['best']}")
    far = sum(not chart.up.low <= score <= chart.up.high for score in scored)
    return chart.markup(), f"Scores beyond the axis are drawn at its edge: {far}." if far else ""


def _range(dimension: Document) -> object:
    if dimension.get("values") is not None:
        return dimension["values"]
    return f"{dimension['min']:g} to {dimension['max']:g}{', log scale' if dimension.get('log') else ''}"
