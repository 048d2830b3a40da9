"""A relative filter in a whole job."""

import yaml

from tests.runtime.jobs import manifest, run
from xgbjob_api.job import SCHEDULED_AT


def test_a_search_shows_its_window_and_pins_it_in_best_yaml(tmp_path):
    for day in range(1, 6):
        (folder := tmp_path / f"lake/date=2026-03-0{day}").mkdir(parents=True)
        rows = "x,y\n" + "".join(f"{n},{n * day}\n" for n in range(20))
        (folder / "rows.csv").write_text(rows if day in (2, 3, 4) else '\0"damaged')
    rule = {"column": "date", "last": "3d"}
    data = {"train": "lake", "label": "y", "filter": [rule], "split": {"validation": 0.25}}
    document = manifest({"data": data, "train": {"rounds": 2}, "tune": {"trials": 2}})
    document["metadata"]["annotations"] = {SCHEDULED_AT: "2026-03-05T02:00:00Z"}
    job = run(document, tmp_path).succeeded()

    window = {"column": "date", "start": "2026-03-02T00:00:00Z", "end": "2026-03-05T00:00:00Z"}
    pinned = rule | {"asOf": "2026-03-05"}
    assert (job.status["windows"], job.status["rows"]) == ([window], {"train": 45, "validation": 15})
    assert job.report["data"]["filter"] == [pinned | window]
    assert "2026-03-02 &lt;= date &lt; 2026-03-05" in (job.output / "report.html").read_text()
    assert yaml.safe_load((job.output / "best.yaml").read_text())["spec"]["data"]["filter"] == [pinned]
    assert not list(tmp_path.rglob(".as-of"))
