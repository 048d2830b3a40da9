from tests.unit.operator.builders import TRACKER, built, job
from xgbjob.cluster import download_pod
from xgbjob_api.mesh import NO_MESH


def test_the_download_pod_is_marked_as_the_tracker_was():
    """Admission policies and the injectors of credentials go by labels and annotations."""
    marks = {"labels": {"team": "ml"}, "annotations": {"example.com/role": "models"}}
    metadata = download_pod.build(job(trackerTemplate={"metadata": marks}), "cpu:1", [], None)["metadata"]
    for field, wanted in marks.items():
        assert wanted.items() < metadata[field].items()


def test_the_download_pod_stays_out_of_every_mesh_that_the_tracker_does():
    for pod in (built(job(), TRACKER), download_pod.build(job(), "cpu:1", [], None)):
        for field, opt_outs in NO_MESH.items():
            assert opt_outs.items() <= pod["metadata"][field].items()
