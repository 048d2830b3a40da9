import random
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from xgbjob_worker.output import html_report
from xgbjob_worker.output.html_report import chart

MARKUP = '<img src="x">&amp;'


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
    report = {
        "job": {"name": "shops"},
        "task": "train",
        "time": "2030-01-01T00:00:00+00:00",
        "failure": {"message": MARKUP},
        "metrics": {"train-auc": 0.75, "validation-auc": None},
        "model": None,
        "rows": {"train": 10, "validation": 5},
        "workers": [{"rank": 0, "device": "cuda:0"}],
        "timings": {"boosting": 2.0},
        "recoveries": [
            {"round": 1, "seconds": 0.5, "causes": [{"reason": "Crashed", "message": "<script>"}]}
        ],
        "warnings": [MARKUP],
        "versions": {"xgboost": "3.2.0"},
        "params": {"objective": MARKUP},
        "bestRound": 2,
        "history": {"train-auc": [0.5, 0.75, 0.8], "validation-auc": [None, None, None]},
        "featureImportance": {MARKUP: {"totalGain": 3.0}, "city": {"totalGain": 1.0}},
    }
    outline = Outline(html_report.render(report))
    assert outline.texts.count(MARKUP) == 4
    assert not outline.tags & {"img", "script", "link"}
    assert {"best: round 2", "recovery", "75.0%", "round 1, after 0.5 s", "<script>"} <= set(outline.texts)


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
