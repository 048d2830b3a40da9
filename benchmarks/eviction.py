"""The longest pause between rounds when a worker is evicted with 30 s of notice.

Run `hack/cluster run python -m benchmarks.eviction`, after `deploy`. Worker 1 of one job is evicted three
times, while worker 0 logs when each of its rounds ends. A pause is the whole time from one end to the next.
"""

import argparse
import os
import re
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks import flights
from benchmarks.cluster import show
from benchmarks.recovery import replay_seconds
from tests.cluster import driver, faults

REPEATS = 3
DATA = "pvc://rows/flights.parquet"
TIMEOUT = 1800
HOOK = """
import os, sys, time

def noted(update):
    def update_and_note(booster, rows, index, *arguments, **options):
        update(booster, rows, index, *arguments, **options)
        if rows.num_row() > 1000:
            os.write(1, f"ended {index + 1} at {time.monotonic()}\\n".encode())
    return update_and_note

class Hook:
    def find_spec(self, name, *_):
        if name == "xgboost.training":
            from xgboost.core import Booster
            Booster.update = noted(Booster.update)

sys.meta_path.insert(0, Hook())
"""


def evict_repeatedly(namespace: driver.Namespace, first: int, rounds: int) -> tuple[str, Path]:
    """Runs the job, with evictions from round `first` on. Returns worker 0's log, and the model."""
    data = {"train": DATA, "label": flights.LABEL, "positive": {"above": 0}}
    train = {"rounds": rounds, "params": {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1}}
    job = driver.flights(name := "evicted", data=data, train=train, resources={"cpu": "500m"})
    (faults.hook_folder(namespace, job) / "sitecustomize.py").write_text(HOOK)
    namespace.apply(job)
    status = namespace.wait(
        name, lambda status: status.get("progress", {}).get("round", 0) >= first, timeout=TIMEOUT
    )
    survivor = status["workers"][0]["pod"]
    for restarts in range(1, REPEATS + 1):
        faults.evict(namespace, status["workers"][1]["pod"])
        status = faults.wait_working(namespace, name, restarts)
    status = namespace.wait(name, lambda status: status["phase"] == "Succeeded", timeout=TIMEOUT)
    return namespace.kubectl("logs", survivor), namespace.path(status["model"]["uri"])


def longest_pauses(log: str) -> tuple[dict[int, float], float]:
    """The longest pause around each changeover, by that one's round, and the usual time of a round."""
    ends = {int(round_): float(end) for round_, end in re.findall(r"ended (\d+) at ([\d.]+)", log)}
    pauses = {round_: ends[following] - ends[round_] for round_, following in pairwise(sorted(ends))}
    changeovers = [int(round_) for round_ in re.findall(r"Resuming after round (\d+)", log)]
    assert len(changeovers) == REPEATS, changeovers
    # The rounds since one changeover has settled include the next notice, and the standby's load.
    bounds = pairwise([0, *(round_ + 2 for round_ in changeovers)])
    longest = [max(pauses[round_] for round_ in range(start + 1, end + 1)) for start, end in bounds]
    return dict(zip(changeovers, longest, strict=True)), median(pauses.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--first", type=int, default=400, metavar="ROUND", help="of the first eviction")
    parser.add_argument("--rounds", type=int, default=900)
    options = parser.parse_args()
    namespace = driver.Cluster(Path(os.environ["XGBJOB_TEST_KUBECONFIG"])).new_namespace()
    try:
        namespace.make_claim("rows")
        flights.write_parquet(data := namespace.path(DATA), options.rows)
        log, model = evict_repeatedly(namespace, options.first, options.rounds)
        pauses, pace = longest_pauses(log)
        replays = [replay_seconds(str(model), data, round_, threads=1) for round_ in pauses]
    finally:
        namespace.delete()
    print(f"{options.rows:,} rows, 2 workers, rounds of {1000 * pace:.0f} ms, changeovers at {list(pauses)}")
    show("the longest pause between rounds", list(pauses.values()))
    show("one replay of the trees so far", replays)
    ratios = [pause / replay for pause, replay in zip(pauses.values(), replays, strict=True)]
    print(f"the pause is {median(ratios):.3f}x one replay")


if __name__ == "__main__":
    main()
