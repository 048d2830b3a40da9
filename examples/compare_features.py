"""Does the weather help to predict delays? Trains on three sets of columns, on kubectl's current context.

`tune` varies parameters over the same rows. Jobs that differ in their data need a manifest each. Each is
submitted in a run of its own, so `xgbjob runs flights --sort validation-auc -r` compares them.
"""

import secrets
from concurrent.futures import ThreadPoolExecutor

from xgbjob import Client, Job, Run

SCHEDULE = ["month", "weekday", "sched_dep_time", "sched_arr_time", "carrier", "origin", "dest", "distance"]
WEATHER = ["temp", "humid", "wind_speed", "precip", "pressure", "visib"]
FEATURES = {"schedule": SCHEDULE, "weather": WEATHER, "both": SCHEDULE + WEATHER}

client, comparison = Client(), secrets.token_hex(2)


def train(features: str) -> Job:
    name = f"compare-{comparison}-{features}"
    params = {"objective": "binary:logistic", "eval_metric": "auc", "max_depth": 6, "eta": 0.1}
    spec = {
        "data": {
            "train": "data/flights.csv.gz",  # It is in the worker image.
            "label": "arr_delay",
            "positive": {"above": 15},
            "features": FEATURES[features],
            "split": {"validation": 0.2},
        },
        "train": {"rounds": 200, "params": params, "earlyStopping": {"rounds": 10}},
    }
    with Run(experiment="flights", name=name) as run:
        run.log_parameter("features", features)
        job = client.submit({"metadata": {"name": name}, "spec": spec}).wait(progress=False)
    print(f"{name}: AUC {job.status.metrics['validation-auc']:.4f}")
    return job


with ThreadPoolExecutor(2) as threads:
    jobs = list(threads.map(train, FEATURES))

best = max(jobs, key=lambda job: job.status.metrics["validation-auc"])
booster = best.model()
print(f"best: {best.name}, with {booster.num_boosted_rounds()} trees")
