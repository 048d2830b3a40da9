from types import SimpleNamespace

from xgbjob_worker.protocol import RankId
from xgbjob_worker.rank import tracker_client


def test_only_a_try_that_runs_out_of_time_earns_the_next_one_more(monkeypatch):
    """Otherwise a rank that has waited long would be slow to give up a tracker whose node vanishes."""
    durations, now, allowances = [1, 1, 1, 5, 10, 1], 0, []

    class Scripted(tracker_client.TrackerClient):
        def send(self, path, body, tracker, timeout):
            nonlocal now
            allowances.append(timeout)
            now += durations.pop(0)
            return None if durations else b"answer"

    monkeypatch.setattr(tracker_client, "time", SimpleNamespace(monotonic=lambda: now))
    identity = RankId(index=0, attempt=0, ranks_per_worker=1, rank=0, pid=1)
    assert Scripted("http://127.0.0.1", "", identity).ask("join", wanted=lambda: True, timeout=5) == b"answer"
    assert allowances == [5, 5, 5, 5, 10, 15]
