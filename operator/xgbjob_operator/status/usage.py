"""`status.usage`: counts the CPU-seconds and GPU-seconds of a job's pods.

It changes only when the pods come to hold more or less, so a steady job costs no write. Since it is stored
with the job, the count outlasts an operator, a suspension and a retry.
"""

from collections.abc import Collection
from datetime import datetime

from xgbjob_api.lifecycle.clock import stamp
from xgbjob_api.status import Usage
from xgbjob_operator.observed.children import Pod


def at(usage: Usage, now: datetime) -> Usage:
    """The usage at a later time, if the pods have held the same until then."""
    time = max(stamp(now), usage.time)  # The last leader's clock may have been ahead.
    seconds = (time - usage.time).total_seconds()
    return usage.replace(
        time=time,
        cpu_seconds=round(usage.cpu_seconds + usage.cpus * seconds, 3),
        gpu_seconds=usage.gpu_seconds + round(usage.gpus * seconds),
    )


def update(stored: Usage | None, pods: Collection[Pod], now: datetime) -> Usage | None:
    """The usage to store, given the pods that count from now on."""
    cpus, gpus = round(sum(pod.cpus for pod in pods), 3), sum(pod.gpus for pod in pods)
    usage = stored or Usage(time=stamp(now))
    return (
        stored if (cpus, gpus) == (usage.cpus, usage.gpus) else at(usage, now).replace(cpus=cpus, gpus=gpus)
    )
