"""Trains a small job on ranks that are threads, and gives its findings and its held-out predictions."""

import io
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd

from tests.runtime.communicators import on_ranks
from tests.runtime.layouts import ThreadedJob
from xgbjob_api.spec import JobSpec
from xgbjob_worker import data
from xgbjob_worker.boosting.model import export, metadata
from xgbjob_worker.boosting.params.train_params import prepare_params
from xgbjob_worker.boosting.training.choice import booster_for
from xgbjob_worker.boosting.training.final_model import RowSplitFinalModel
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.output import html_report
from xgbjob_worker.rank.device import Device
from xgbjob_worker.rank.task import RankContext

ROUNDS = 8


def shops(rows, seed=0):
    """Made-up rows with a label for every kind of objective."""
    random = np.random.default_rng(seed)
    size, age = random.normal(size=(2, rows))
    city = random.choice(["Oslo", "Lima", "Pune", None], rows, p=[0.5, 0.3, 0.15, 0.05])
    signal = size + 0.5 * age + (city == "Lima")
    noisy = signal + random.normal(size=rows)
    exposure = random.uniform(0.2, 2, rows)
    lasted, watched = np.exp(-noisy / 2), random.exponential(3, rows)
    columns = {
        "id": np.arange(rows),
        "size": size,
        "age": np.where(random.random(rows) < 0.1, np.nan, age),
        "noise": random.random(rows),
        "city": city,
        "weight": random.integers(1, 5, rows) / 2,
        "exposure": exposure,
        "query": np.arange(rows) // 10,
        "closed": np.where(noisy > 1.5, "yes", "no"),
        "tier": np.array(["a", "b", "c", "d"])[np.digitize(noisy, [-1, 0.3, 2])],
        "grade": np.digitize(noisy, [0, 1, 2]),
        "sales": (100 + 20 * noisy).astype(np.float32),
        "claims": random.poisson(exposure * np.exp(signal / 2)),
        "time": np.minimum(lasted, watched),
        "until": np.where(lasted < watched, lasted, np.inf),
    }
    return pd.DataFrame(columns)


class FinishedJob(ThreadedJob):
    """A model that one rank has trained, which any number of ranks can then report on."""

    def __init__(self, folder, rows, params, report=None, **train):
        super().__init__(folder, rows, params)
        train = {"rounds": ROUNDS, "params": {"max_depth": 3, **params}, **train}
        self.spec = JobSpec.model_validate(
            {"data": rows, "train": train, "report": report or {"predictions": {}}}
        )
        self._chosen = prepare_params(self.spec)
        self.resize(1).grow(ROUNDS)

    def newcomer(self, rank, world):
        return booster_for(self.setup(rank, world))

    def setup(self, rank, world):
        peers = SimpleNamespace(rank=rank, world=world, once=lambda _, compute: compute())
        scratch, keep = self._folder / "scratch", self.spec.report.columns
        shard = data.load(self.spec.data, peers, scratch, objective=self._chosen.objective, keep=keep)
        return TrainingSetup.of(self.spec, RankContext(Device(), 1, scratch), shard, self._chosen)

    def report(self, world, check=lambda rank: None):
        """report.json as far as the ranks make it. Sets `predictions`, in the order of the input."""
        setups, parts = [self.setup(rank, world) for rank in range(world)], {}
        attributes = {metadata.ATTRIBUTE: setups[0].metadata.encode()}
        self.model = export.export_model(self.forest, setups[0].shard.schema, attributes)

        def work(rank):
            group = SimpleNamespace(rank=rank, check=lambda: check(rank), write=parts.__setitem__)
            scored = RowSplitFinalModel(setups[rank], self.boosters[0]).score(group, self.model, ROUNDS)
            return json.dumps(scored.details, allow_nan=False), scored.metrics

        results = on_ranks(world, work) if world > 1 else [work(0)]
        assert len({details for details, _ in results}) == 1
        frames = [pd.read_parquet(io.BytesIO(part)) for part in parts.values()]
        self.predictions = pd.concat(frames).sort_values(["dataset", "row"]) if frames else None
        return json.loads(results[0][0]) | {"metrics": results[0][1], "rows": setups[0].shard.rows}


def page(report):
    """The page of such a report, all of which could be drawn."""
    run = {"job": {"name": "shops"}, "task": "train", "time": "2030-01-01T00:00:00+00:00", "failure": None}
    run |= {"model": None, "workers": [], "timings": {}, "recoveries": [], "warnings": [], "versions": {}}
    html = html_report.render(json.loads(json.dumps(run | report), parse_constant=lambda _: None))
    assert html_report.UNDRAWN not in html
    return html
