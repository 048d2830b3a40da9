import threading
from types import SimpleNamespace

from xgbjob_worker import http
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


def test_a_rank_follows_the_address_to_a_new_tracker_though_the_old_one_still_answers(monkeypatch):
    def serve(name, port=0):
        server = http.Server(
            http.listen("127.0.0.1", port), lambda _: http.Response(200, name), credentials=""
        )
        threading.Thread(target=server.handle_request, daemon=True).start()
        return server

    now = 0
    monkeypatch.setattr(tracker_client, "time", SimpleNamespace(monotonic=lambda: now))
    with serve(b"old") as old:
        port = old.socket.getsockname()[1]
        identity = RankId(index=0, attempt=0, ranks_per_worker=1, rank=0, pid=1)
        client = tracker_client.TrackerClient(f"http://127.0.0.1:{port}", "", identity)
        assert client.send("heartbeat", b"") == b"old"

    now += tracker_client.RENEW_SECONDS + 1
    assert client.send("heartbeat", b"") == b"old"  # Nobody has the address yet.

    with serve(b"new", port):
        assert client.send("heartbeat", b"") == b"old"
        now += tracker_client.RENEW_SECONDS + 1
        assert client.send("heartbeat", b"") == b"new"
    client.hang_up()
