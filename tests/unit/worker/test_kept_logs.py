"""The tails of a job's logs: their bounds, their way from tracker to tracker, and into the results."""

import io
import random
import threading
from datetime import UTC, datetime, timedelta

import pytest

from tests.unit.worker.saves import Job
from tests.unit.worker.test_tracker import DrivenTracker
from xgbjob_api.ledger import Loss
from xgbjob_api.protocol.launch import EXIT_DISMISSED, WorkerLaunch
from xgbjob_worker import http, log_tails
from xgbjob_worker.log_capture import LogCapture
from xgbjob_worker.log_tails import Attempt, KeptLine, LogTails
from xgbjob_worker.output.kept_logs import StoredLogs
from xgbjob_worker.output.timeline import Timeline
from xgbjob_worker.protocol import Activity, Dismissed
from xgbjob_worker.rank.plugin import RankPlugin
from xgbjob_worker.rank.rank import Rank
from xgbjob_worker.storage import Folder
from xgbjob_worker.tracker import log_keeper
from xgbjob_worker.tracker.log_keeper import LogKeeper

START = datetime(2026, 1, 1, tzinfo=UTC)
TOKEN = "5ec2e7" * 8


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(log_keeper, "WAIT_SECONDS", 60)


def line(number, text, index=0, attempt=0):
    time = log_tails.timestamp(START + timedelta(milliseconds=number))
    return KeptLine(time, Attempt(f"worker-{index}", attempt), text)


def loss(replica="worker-0", attempt=0, message="it is gone"):
    return Loss(replica=replica, attempt=attempt, reason="Crashed", message=message, time=START)


def texts(data):
    return [each.text for each in log_tails.parse(data)]


def keeper(folder, uid="uid", attempt=0):
    started = LogKeeper(StoredLogs(Folder(str(folder))), uid, attempt)
    started.start(TOKEN)
    return started


@pytest.mark.parametrize("seed", range(5))
def test_lines_may_come_twice_and_in_any_order(seed):
    lines = [line(number, "x" * 400, index=number % 3) for number in range(900)]
    once, again = LogTails(), LogTails()
    once.add(lines)
    again.add(random.Random(seed).sample(lines * 2, k=1800))
    kept = list(log_tails.parse(again.encode()))
    assert again.encode() == once.encode()
    assert kept == lines[-len(kept) :]
    assert 2.9 * log_tails.TAIL_BYTES < len(again.encode()) <= 3 * log_tails.TAIL_BYTES


def test_1024_workers_and_their_replacements_share_the_total():
    tails = LogTails()
    for number in range(2500):
        tails.add(line(10 * number + n, "x" * 900, number % 1024, number // 1024) for n in range(10))
    last = {each.attempt: each for each in log_tails.parse(tails.encode())}
    assert len(tails.encode()) <= log_tails.TOTAL_BYTES
    assert len(last) == log_tails.MOST_ATTEMPTS
    assert ("worker-0", 0) not in last
    assert last["worker-0", 2] == line(20489, "x" * 900, 0, 2)


def test_a_stream_is_written_through_and_its_lines_are_remembered():
    capture, stream = LogCapture(Attempt("tracker", 0)), io.TextIOWrapper(io.BytesIO(), "utf-8")
    tapped = capture.tap(stream)
    print("one", "é", file=tapped)
    tapped.buffer.write(b"two\n" + b"x" * 10_000 + b"\nunfinished")
    first, second, third = capture.since("")
    assert stream.buffer.getvalue() == "one é\ntwo\n".encode() + b"x" * 10_000 + b"\nunfinished"
    assert (first.text, second.text, len(third.text)) == ("one é", "two", 4000)
    assert capture.since(second.time) == [third]


def test_no_part_of_the_token_is_kept_and_no_line_forges_another(tmp_path):
    logs = keeper(tmp_path)
    logs.add([line(0, "x" * 990 + TOKEN), line(1, f"a\r{line(2, 'forged').encode().decode().strip()}")])
    logs.close()
    kept = StoredLogs(Folder(str(tmp_path))).read("uid")
    assert texts(kept)[0] == "x" * 990 + "[token]"
    assert len(kept.splitlines()) == 2


def test_last_words_are_added_once(tmp_path):
    logs = keeper(tmp_path)
    logs.add([line(0, "Traceback")])
    for _ in range(2):
        logs.add_loss(loss(message="worker-0 was killed by SIGABRT: ...\nTraceback\nterminate called"))
    assert texts(logs.text()) == [
        "Traceback",
        "--- Crashed: worker-0 was killed by SIGABRT: ...",
        "terminate called",
    ]
    logs.close()


@pytest.mark.parametrize("dismissal", [None, Dismissed("worker-1 has been replaced")])
def test_a_replaced_rank_s_last_lines_are_kept_whoever_ends_it(tmp_path, dismissal):
    tracker, listener = DrivenTracker(tmp_path), http.listen("127.0.0.1", 0)
    tracker.sync(0, 1)
    (token := tmp_path / "token").write_text(TOKEN)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    launch = WorkerLaunch(token_file=str(token), tracker_url=url, index=1, attempt=0, scratch=str(tmp_path))
    rank = Rank(launch, 0, RankPlugin(launch, task_class=None))
    rank._log.capture.add(b"its last line")
    with http.Server(listener, tracker.respond_to_rank, credentials=TOKEN) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        rank._finish(EXIT_DISMISSED, dismissal)
        server.shutdown()
    assert texts(tracker.job.logs.text()) == ["its last line"]


def test_each_tracker_takes_over_what_the_one_before_stored_however_late(tmp_path):
    before = keeper(tmp_path, uid="an earlier job")
    before.add([line(0, "of another job")])
    before.close()
    before = keeper(tmp_path)
    for attempt in range(1, 5):
        after = keeper(tmp_path, attempt=attempt)
        before.add([line(attempt, f"told to tracker {attempt - 1}")])
        before.close()
        assert texts(after.text()) == [f"told to tracker {number}" for number in range(attempt)]
        before = after
    before.close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["uid.3.log", "uid.4.log"]


def test_a_home_that_takes_no_logs_costs_one_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    logs = keeper(tmp_path / "file")
    logs.add([line(0, "still in the results")], urgent=True)
    logs.close()
    assert texts(logs.text()) == ["still in the results"]
    assert caplog.text.count("The logs cannot be stored") == 1


@pytest.mark.parametrize("mine", ["logs", "logs/train.log", "logs/train.log/inner"])
def test_a_user_s_file_keeps_its_place_and_the_job_succeeds(tmp_path, mine):
    (tmp_path / mine).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / mine).write_text("mine")
    assert Job("train", tmp_path, "a").start().stage().conclude(logs=b"kept").model
    assert (tmp_path / mine).read_text() == "mine"


def test_logs_go_with_their_results(tmp_path):
    for task, name, logs in ("train", "a", b"first"), ("train", "a", b"second"), ("evaluate", "e", b"scored"):
        Job(task, tmp_path, name).start().stage().conclude(logs=logs)
    kept = {path.name: path.read_bytes() for path in (tmp_path / "logs").iterdir()}
    assert kept == {"train.log": b"second", "evaluate.log": b"scored"}


def test_each_loss_explains_one_recovery_however_often_it_is_told():
    timeline, losses = Timeline(), [loss()]
    timeline.explain(losses, 0)  # While the data was loading.
    timeline.spend(1, Activity.BOOSTING)
    timeline.interrupt(5, "the number of workers has changed")
    timeline.explain(losses, 5)
    timeline.spend(1, Activity.BOOSTING)
    timeline.interrupt(9, "worker-2 left")
    timeline = Timeline.model_validate_json(timeline.model_dump_json())
    timeline.explain([*losses, loss(attempt=1), loss("tracker")], 9)
    causes = [recovery.summary()["causes"] for recovery in timeline.recoveries]
    assert [[(cause.get("replica"), cause["reason"]) for cause in each] for each in causes] == [
        [("worker-0", "Crashed")],
        [(None, "Interrupted")],
        [("worker-0", "Crashed"), ("tracker", "Crashed")],
    ]
