from itertools import islice

from xgbjob_api.retry import Backoff


def test_pauses_double_up_to_the_limit():
    assert list(islice(Backoff(0.5, 3), 5)) == [0.5, 1, 2, 3, 3]


def test_any_number_of_failures_has_a_pause():
    assert [Backoff(0.5, 3).delay(failures) for failures in (0, 10**6)] == [0.5, 3]
