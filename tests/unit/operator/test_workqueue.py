import asyncio

from xgbjob_operator.kube.workqueue import BACKOFF, WorkQueue


def test_a_key_waits_once_and_is_never_worked_on_twice_at_a_time():
    async def scenario():
        queue = WorkQueue()
        for key in "aab":
            queue.add(key)
        taken = [await queue.take()]
        for key in "aac":
            queue.add(key)
        taken += [await queue.take(), await queue.take()]
        queue.done("a")
        return [*taken, await queue.take()], len(queue)

    assert asyncio.run(scenario()) == (list("abca"), 0)


def test_low_priority_keys_go_last_and_timers_bring_keys_back():
    async def scenario():
        queue = WorkQueue()
        queue.add("new", low_priority=True)
        queue.add("running")
        first, second = await queue.take(), await queue.take()
        queue.failed(first)
        queue.done(second, again_in=0)
        return [first, second], {await queue.take(), await queue.take()}

    assert asyncio.run(scenario()) == (["running", "new"], {"running", "new"})


def test_retries_slow_down_to_a_limit():
    assert [BACKOFF.delay(failures) for failures in (1, 2, 3, 10_000)] == [0.1, 0.2, 0.4, 30]
