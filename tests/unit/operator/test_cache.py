from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.operator.builders import RUNNING, stored
from xgbjob_operator import kinds
from xgbjob_operator.observed.cache import Cache


def version(number, *changes):
    return stored(
        {"metadata": {"resourceVersion": str(number)}, "status": {"podIP": f"10.0.0.{number}"}}, *changes
    )


UID = version(1)["metadata"]["uid"]


def listening():
    cache, changed = Cache(kinds.container_state), []
    cache.pods.listeners.append(lambda key, _: changed.append(key))
    return cache.pods, changed


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.lists(st.integers(1, 12) | st.none(), min_size=1, max_size=8))
def test_in_any_order_the_newest_news_wins(news):
    pods, _ = listening()
    for number in news:
        pods.forget(UID) if number is None else pods.put(version(number))
    assert [pod.ip for pod in pods.of("uid-1")] == ([] if None in news else [f"10.0.0.{max(news)}"])


def test_a_listing_drops_only_what_is_older_than_itself():
    pods, changed = listening()
    pods.put(version(10))
    pods.keep_only(set(), 9)
    pods.keep_only({UID}, 11)
    assert pods.keys == ["uid-1"]
    pods.keep_only(set(), 11)
    assert (pods.keys, changed) == ([], ["uid-1", "uid-1"])


def test_only_a_change_that_matters_queues_the_job():
    pods, changed = listening()
    pods.put(stored())
    pods.put(stored({"metadata": {"resourceVersion": "2", "annotations": {"cni": "ready"}}}))
    assert changed == ["uid-1"]
    pods.put(stored({"metadata": {"resourceVersion": "3"}}, RUNNING))
    assert changed == ["uid-1", "uid-1"]


def test_a_pod_that_is_disowned_or_relabelled_is_no_replica():
    for change in {"ownerReferences": None}, {"labels": {"xgbjob.dev/role": "other"}}:
        pods, _ = listening()
        pods.put(version(1))
        pods.put(version(2, {"metadata": change}))
        assert pods.of("uid-1") == []
