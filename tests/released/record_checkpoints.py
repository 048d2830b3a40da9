"""Records half-finished checkpoint folders with release 0.1.0.

    python tests/released/record_checkpoints.py CHECKOUT

CHECKOUT is a checkout of that release in which `make test-local` has set up both Pythons. Each job runs to
its end, and then all that came after round 12 is removed. Some jobs' outputs are kept under `finished/`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

FIXTURES = Path(__file__).parent / "fixtures/checkpoints"
ROUNDS, STOPPED_AT = 20, 12
FINISHED = ("only-auc", "dropout")
MODIFIED = 1_700_000_000
"""The time of every data file, which that release's fingerprint covers and git does not keep."""


def job(data, params, **spec):
    return {
        "workers": 2,
        "resources": {"cpu": 1},
        "data": data,
        "train": {"rounds": ROUNDS, "params": {"max_depth": 2} | params},
        "checkpoint": {"everyRounds": 4, "keep": 5},
    } | spec


def table(name, **data):
    return {"train": f"pvc://data/{name}", "label": "late", "drop": ["days", "mail", "version"]} | data


BINARY = {"objective": "binary:logistic", "eval_metric": ["logloss", "auc"]}
SPLIT = {"split": {"validation": 0.25}}
PARTIES = [{"name": name, "data": {"train": f"pvc://data/{name}.csv"}} for name in ("west", "east")]
JOBS = {
    "plain": ("newest", job(table("rows.csv", **SPLIT), BINARY | {"subsample": 0.8})),
    "only-auc": ("oldest", job(table("rows.csv"), BINARY | {"eval_metric": "auc"})),
    "large-auc": ("oldest", job(table("large.parquet", drop=None), BINARY | {"eval_metric": "auc"})),
    "wide": ("oldest", job({"train": "pvc://data/wide.libsvm"}, {"objective": "binary:logistic"}, workers=1)),
    "federated": (
        "oldest",
        job(
            table("", train=None, **SPLIT),
            BINARY,
            workers=1,
            federated={"split": "horizontal", "parties": PARTIES},
        ),
    ),
    "dropout": (
        "oldest",
        job(
            table("", train=None, **SPLIT),
            BINARY | {"booster": "dart", "rate_drop": 0.2},
            workers=1,
            federated={"split": "horizontal", "parties": PARTIES},
        ),
    ),
    "cox": (
        "oldest",
        job(table("rows.csv", label="days", drop=["late", "mail", "version"]), {"objective": "survival:cox"}),
    ),
    "addresses": ("oldest", job(table("rows.csv", drop=["days", "version"]), BINARY)),
    "versions": (
        "oldest",
        job(table("rows.parquet", filter=[{"column": "version", "op": "==", "value": "1.10"}]), BINARY),
    ),
}


def write_data(folder):
    random, rows = np.random.default_rng(0), 240
    frame = pd.DataFrame({"x": random.integers(10, 99, rows), "gate": random.choice(list("abc"), rows)})
    risk = frame.x / 40 + (frame.gate == "b") + random.normal(0, 0.5, rows)
    frame["late"], frame["days"] = (risk > 1.7).astype(int), np.ceil(100 / np.exp(risk)).astype(int)
    frame["mail"], frame["version"] = (
        [f"u{n}@example.com" for n in range(rows)],
        ["1.1", "1.10"] * (rows // 2),
    )
    folder.mkdir(parents=True)
    frame.to_csv(folder / "rows.csv", index=False)
    frame.to_parquet(folder / "rows.parquet", index=False)
    large = pd.concat([frame[["x", "late"]]] * 600).assign(**dict.fromkeys("abcdefghijklmn", 0))
    large.to_parquet(folder / "large.parquet", index=False, compression="zstd")  # One piece of over 8 MB.
    frame[frame.x < 50].to_csv(folder / "west.csv", index=False)
    frame[frame.x >= 50].to_csv(folder / "east.csv", index=False)
    (folder / "wide.libsvm").write_text("".join(f"{row.late} 25000:{row.x}\n" for row in frame.itertuples()))
    for path in folder.iterdir():
        os.utime(path, (MODIFIED, MODIFIED))


def record(checkout, name, python, spec):
    document = {"apiVersion": "xgbjob.dev/v1alpha1", "kind": "XGBoostJob", "metadata": {"name": name}}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "job.json").write_text(json.dumps(document | {"spec": spec}))
        command = [
            checkout / f".venv/{python}/bin/xgbjob",
            "run",
            "job.json",
            "--claim",
            f"data={FIXTURES}/data",
        ]
        if name in FINISHED:
            (FIXTURES / "finished").mkdir(exist_ok=True)
            command += ["--claim", f"finished={FIXTURES}/finished", "--output", f"pvc://finished/{name}"]
        subprocess.run(command, cwd=folder, check=True)
        for path in folder.glob(f"xgbjob-runs/{name}/*/checkpoints/round-*.zip"):
            if int(path.name[6:14]) <= STOPPED_AT:
                kept = FIXTURES / "home" / path.relative_to(folder / "xgbjob-runs")
                kept.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, kept)


if __name__ == "__main__":
    shutil.rmtree(FIXTURES, ignore_errors=True)
    write_data(FIXTURES / "data")
    for name, (python, spec) in JOBS.items():
        record(Path(sys.argv[1]).absolute(), name, python, spec)
