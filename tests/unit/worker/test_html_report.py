import random
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from xgbjob_worker.output import html_report
from xgbjob_worker.output.html_report import chart

MARKUP = '<img src="x">&amp;'
REPORT = {
    "job": {"name": "shops"},
    "task": "train",
    "time": "2030-01-01T00:00:00+00:00",
    "failure": {"message": MARKUP},
    "metrics": {"train-auc": 0.75, "validation-auc": None},
    "model": None,
    "rows": {"train": 10, "validation": 5},
    "workers": [{"rank": 0, "device": "cuda:0"}],
    "timings": {"boosting": 2.0},
    "recoveries": [{"round": 1, "seconds": 0.5, "causes": [{"reason": "Crashed", "message": "<script>"}]}],
    "warnings": [MARKUP],
    "versions": {"xgboost": "3.2.0"},
    "params": {"objective": MARKUP},
    "bestRound": 2,
    "history": {"train-auc": [0.5, 0.75, 0.8], "validation-auc": [None, None, None]},
    "featureImportance": {MARKUP: {"totalGain": 3.0}, "city": {"totalGain": 1.0}},
}


class Outline(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_users_text_stays_text_and_the_page_loads_nothing():
    outline = Outline(html_report.render(REPORT))
    assert outline.texts.count(MARKUP) == 4
    assert not outline.tags & {"img", "script", "link"}
    assert {"best: round 2", "recovery", "75.0%", "round 1, after 0.5 s", "<script>"} <= set(outline.texts)


def test_users_text_stays_text_in_the_findings():
    curve = {"falsePositiveRate": [1], "recall": [1], "precision": [0.5]}
    period = {"first": MARKUP, "last": 1}
    findings = {
        "data": {
            "objective": "multi:softprob",
            "classes": 2,
            "features": 1,
            "label": {"column": MARKUP},
            "inputs": {"train": MARKUP},
            "split": {"time": MARKUP, "test": 0.2},
            "periods": {"datasets": {"test": period}},
        },
        "features": [{"name": MARKUP, "type": "number", "missing": {"train": 0.0001}}],
        "shap": {"dataset": "test", "rows": 5, "importance": {MARKUP: 1.5}},
        "segments": {MARKUP: {"test": [{"value": MARKUP, "rows": 5, "metrics": {MARKUP: None}}]}},
        "heldOut": {
            "test": {
                "confusion": {"classes": [MARKUP, None], "weighted": False, "matrix": [[1, 2], [0, 0]]},
                "classes": [
                    {"class": MARKUP, "rows": 3, "precision": 1, "recall": 1, "f1": 1, "curve": curve}
                ],
            }
        },
        "omitted": {MARKUP: MARKUP},
    }
    outline = Outline(html_report.render(REPORT | findings))
    assert "img" not in outline.tags
    assert {f"is {MARKUP}", f"━ {MARKUP}", f"{MARKUP} to 1", f"By {MARKUP}, on the test rows"} <= set(
        outline.texts
    )
    assert html_report.UNDRAWN not in outline.texts


def test_a_search_on_folds():
    outcomes = [("complete", 0.4), ("failed", None), ("complete", 0.3), ("pruned", 1e9), ("complete", 0.35)]
    trials = [
        {"trial": n, "state": state, "score": score, "rounds": 9, "params": {"eta": n / 8}, "error": MARKUP}
        for n, (state, score) in enumerate(outcomes, 1)
    ]
    search = {"metric": "validation-logloss", "higherIsBetter": False, "sampler": "tpe", "ended": "budget"}
    report = REPORT | {
        "tuning": search
        | {"space": {"eta": {"min": 0.1, "max": 1, "log": True}}, "best": 3, "trials": trials},
        "crossValidation": {"folds": 2, "metrics": {"auc": {"mean": 0.7, "std": 0.1, "values": [0.6, 0.8]}}},
        "metrics": {"validation-auc": 0.7, "validation-auc-std": 0.1},
        "history": {"train-auc": [0.5, 0.8], "validation-auc": [0.5, 0.7, 0.6]},
        "recoveries": [REPORT["recoveries"][0] | {"trial": 2}],
    }
    texts = Outline(html_report.render(report)).texts
    assert {"0.7000 ±0.1", "auc by round", "trial 2, round 1, after 0.5 s", "0.1 to 1, log scale"} <= set(
        texts
    )
    assert not {"recovery", "auc-std", html_report.UNDRAWN} & set(texts)
    table = texts[texts.index("The best trials") + 5 : texts.index("Failed trials")]
    assert table[::4] == ["3", "5", "1"]
    assert "Scores beyond the axis are drawn at its edge: 1." in texts


def test_a_card_that_cannot_be_drawn_costs_only_itself():
    texts = Outline(html_report.render(REPORT | {"shap": {"importance": 1}})).texts
    assert {html_report.UNDRAWN, "Final metrics", "This run"} <= set(texts)


def test_sizes_are_drawn_as_steps_over_the_whole_job():
    svg = ElementTree.fromstring(chart.workers_over_time([(0, 4), (25, 2), (50, 4)], 100))
    points = [
        tuple(map(float, point.split(","))) for point in svg.find("svg/g/polyline").get("points").split()
    ]
    across = [(x - chart.LEFT) / (chart.RIGHT - chart.LEFT) for x, _ in points]
    up = [4 * (chart.BOTTOM - y) / (chart.BOTTOM - chart.TOP) for _, y in points]
    assert (across, up) == ([0, 0.25, 0.25, 0.5, 0.5, 1], [4, 4, 2, 2, 4, 4])


@pytest.mark.parametrize("seed", range(20))
def test_every_curve_stays_inside_its_frame(seed):
    seeded = random.Random(seed)
    centre, spread = seeded.choice([0, 0.5, -3e12]), seeded.choice([0, 1e-17, 1e-7, 1, 1e30])
    curve = [centre + spread * seeded.random() for _ in range(seeded.choice([1, 2, 5000]))]
    svg = ElementTree.fromstring(chart.learning_curve({"train": curve}, 1, [0, len(curve)]))
    points = [
        tuple(map(float, point.split(","))) for point in svg.find("svg/g/polyline").get("points").split()
    ]
    assert 0 < len(points) <= chart.MAX_POINTS + 1
    assert all(chart.LEFT <= x <= chart.RIGHT and chart.TOP <= y <= chart.BOTTOM for x, y in points)
