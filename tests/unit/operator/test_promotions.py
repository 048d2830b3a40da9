"""What the operator does for `spec.promote`."""

from datetime import UTC, datetime

import pytest
from prometheus_client import CollectorRegistry

from tests.unit.operator.builders import job
from xgbjob_api.lifecycle.observation import Role
from xgbjob_api.status import Images, Promotion
from xgbjob_operator.resources import claims, names
from xgbjob_operator.status import events
from xgbjob_operator.status.series import JobSeries, JobView


def test_only_the_tracker_mounts_to_and_a_claim_that_holds_it_outlives_the_job():
    asked = job(promote={"to": "pvc://served/delays"}, output="s3://models/a")
    assert "served" in claims.mounted_by(asked, Role.TRACKER)
    assert "served" not in claims.mounted_by(asked, Role.WORKER)
    assert "ownerReferences" in claims.checkpoint_claim(asked)["metadata"]
    own = job(promote={"to": f"pvc://{names.claim_name(asked)}/current"}, output="s3://models/a")
    own = own.replace(status=own.status.replace(images=Images(worker="worker", tracker="worker")))
    assert "ownerReferences" not in claims.checkpoint_claim(own)["metadata"]
    assert claims.unkept(asked) is None
    assert "not on a volume" in claims.unkept(job(promote={"to": "current"})).message


@pytest.mark.parametrize(
    ("verdict", "event"),
    [
        ("Promoted", ("Promoted", "Normal")),
        ("Kept", ("ChampionKept", "Normal")),
        ("Incomparable", ("NotPromoted", "Warning")),
        ("Unwritable", ("NotPromoted", "Warning")),
    ],
)
def test_a_verdict_has_one_event_and_its_series(verdict, event):
    scores = {"metric": "test-auc", "challenger_score": 0.7, "champion_score": 0.8}
    before, now = job(), datetime.now(UTC)
    after = before.status.replace(promotion=Promotion(verdict=verdict, message="why", to="to", **scores))
    assert [(e["reason"], e["type"], e["message"]) for e in events.between(before, after, now)] == [
        (*event, "why")
    ]
    assert events.between(before.replace(status=after), after, now) == []

    registry, labels = CollectorRegistry(), {"namespace": "ml", "name": "a"}
    registry.register(series := JobSeries())
    series.show("a", JobView("ml", "a", after, None, 0))
    assert registry.get_sample_value("xgbjob_job_promotion", labels | {"verdict": verdict}) == 1
    for model, score in (("challenger", 0.7), ("champion", 0.8)):
        own = {"model": model, "dataset": "test", "metric": "auc"}
        assert registry.get_sample_value("xgbjob_job_promotion_score", labels | own) == score
