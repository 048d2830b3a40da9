import pytest

from xgbjob_api.protocol.report import Culprit, Seat
from xgbjob_worker.protocol import Identity, Orders, Pulse
from xgbjob_worker.rank.tracker_client import Dismissed
from xgbjob_worker.tracker import watchdog
from xgbjob_worker.tracker.membership import Roster

TIMEOUT = 60


def identity(index, attempt=0):
    return Identity(index=index, attempt=attempt, ranks_per_worker=1, rank=index, pid=100 * attempt + index)


def seats(*attempts, state="Running"):
    return [Seat(attempt=attempt, state=state) for attempt in attempts]


def crew(size=3):
    roster = Roster(seats(*[0] * size))
    return roster, [roster.hear(identity(index), 0) for index in range(size)]


def beat(roster, index, now, **pulse):
    roster.hear(identity(index), now).take(Pulse(orders=Orders(), **{"device": "cpu"} | pulse), now)


def blamed(roster, now, ended=0):
    return [(culprit.index, culprit.reason) for culprit in watchdog.absentees(roster, ended, now, TIMEOUT)]


def test_a_replaced_worker_may_hand_over_until_its_successor_appears():
    roster, (_, old, _) = crew()
    roster.direct(seats(0, 1, 0), 1)
    assert roster.hear(identity(1), 2) is old
    assert not roster.holds_seat(old)
    assert roster.holds_seat(roster.hear(identity(1, attempt=1), 3))
    with pytest.raises(Dismissed):
        roster.hear(identity(1), 4)


def test_a_worker_that_comes_back_from_the_dead_is_shut_out():
    roster, _ = crew()
    roster.blame(Culprit(index=2, attempt=0, reason="Silent", message=""))
    successor = Roster([])
    successor.direct(seats(0, 0, 1), 0)
    for tracker in (roster, successor):
        with pytest.raises(Dismissed):
            tracker.hear(identity(2), 99)


def test_a_successor_that_outruns_the_directive_is_seated_and_clears_the_blame():
    roster, _ = crew()
    roster.blame(Culprit(index=2, attempt=0, reason="Silent", message=""))
    assert roster.hear(identity(2, attempt=1), 1) in roster.seated
    assert roster.culprits == []


def test_only_the_silent_worker_is_blamed_however_idle_the_others_are():
    roster, _ = crew()
    for index in (0, 2):
        beat(roster, index, 61, activity="loading")
    assert (blamed(roster, 59), blamed(roster, 61)) == ([], [(1, "Silent")])


@pytest.mark.parametrize(
    ("state", "blame"), [("Starting", []), ("Running", [(0, "Silent")]), ("Exited", [(0, "Exited")])]
)
def test_a_worker_that_was_never_heard_is_judged_by_its_pod(state, blame):
    roster = Roster([])
    roster.direct(seats(0, state=state), 0)
    assert blamed(roster, 1000) == blame


def test_a_rank_that_idles_in_a_generation_that_is_over_is_blamed():
    roster, _ = crew()
    beat(roster, 0, 61)
    beat(roster, 1, 61, generation=1)
    beat(roster, 2, 61, generation=1, cpu_seconds=50)
    assert blamed(roster, 61, ended=1) == [(1, "Stalled")]


@pytest.mark.parametrize(
    ("pulse", "stalled"),
    [
        ({"cpu_seconds": 0}, True),
        ({"cpu_seconds": 0, "generation": None}, False),
        ({"cpu_seconds": 50}, False),
        ({"cpu_seconds": 50, "device": "cuda:0", "round_seconds": 0.1}, True),
        ({"cpu_seconds": 50, "device": "cuda:0", "round_seconds": 30}, False),
    ],
)
def test_a_stall_is_told_from_a_long_round(pulse, stalled):
    roster, members = crew()
    for index in range(3):
        beat(roster, index, 61, **{"generation": 1, "activity": "boosting"} | pulse)
    assert watchdog.stalled(members, 0, 61, TIMEOUT) == stalled


@pytest.mark.parametrize(
    ("unreachable", "index"), [([[1], [0, 2], [1]], 1), ([[], [0], [0]], 0), ([[], [], []], None)]
)
def test_a_cut_is_blamed_on_the_worker_with_the_most_broken_links(unreachable, index):
    roster, members = crew()
    for rank, peers in enumerate(unreachable):
        beat(roster, rank, 1, unreachable=peers)
    culprit = watchdog.cut_off(members)
    assert (culprit and culprit.index) == index
