from tests.unit.operator.makers import job
from xgbjob.cluster import download_pod


def test_the_download_pod_is_marked_as_the_tracker_was():
    """Admission policies and the injectors of credentials go by labels and annotations."""
    marks = {"labels": {"team": "ml"}, "annotations": {"example.com/role": "models"}}
    metadata = download_pod.build(job(trackerTemplate={"metadata": marks}), "cpu:1", [], None)["metadata"]
    for field, wanted in marks.items():
        assert wanted.items() < metadata[field].items()
