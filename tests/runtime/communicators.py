"""Ranks as threads, in a real communicator."""

from concurrent.futures import ThreadPoolExecutor

from xgbjob_worker.rank.collective import Communicator
from xgbjob_worker.tracker.rabit import Rabit


def on_ranks(size, work, then=None):
    """`work(rank)` of every rank, or else what `then()` gives once the rank has left the communicator."""
    rabit = Rabit("127.0.0.1", size)

    def rank(number):
        with Communicator(rabit.arguments, number, None).open():
            result = work(number)
        return then() if then else result

    try:
        with ThreadPoolExecutor(size) as threads:
            return list(threads.map(rank, range(size)))
    finally:
        rabit.stop()
