"""The ranks' part in `spec.promote`: they score the current model on the job's own held-out rows."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray
from xgboost.core import XGBoostError

from xgbjob_api.protocol.report import split_metric
from xgbjob_api.reasons import Reason
from xgbjob_worker import data
from xgbjob_worker.boosting import dry_run
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.model.reading import TrainedModel, parse_model
from xgbjob_worker.boosting.offset import base_margins
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.boosting.scoring.scorer import ModelScorer
from xgbjob_worker.boosting.training.final_model import FinalModel, ScoredModel
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.errors import JobError, gist
from xgbjob_worker.kinds.train import headroom
from xgbjob_worker.kinds.train.comparable import why_incomparable
from xgbjob_worker.metrics import metric_family
from xgbjob_worker.protocol import Champion, Comparison
from xgbjob_worker.rank.collective import alone, exchange, is_lost_peer
from xgbjob_worker.rank.process_group import ProcessGroup

_OF_THE_METRIC = {"mphe": ("huber_slope", 1.0), "ndcg": ("ndcg_exp_gain", True)}
"""The settings that say what a metric means, with XGBoost's defaults. The job's hold for both models."""


class _IncomparableError(Exception):
    """Raised on all ranks at the same exchange, with the first rank's cause."""


@dataclass(frozen=True)
class _RanksInStep:
    """`Peers` inside the communicator. A rank that fails says so at the others' next exchange."""

    group: ProcessGroup

    @property
    def rank(self) -> int:
        return self.group.rank

    @property
    def world(self) -> int:
        return self.group.size

    def once(self, key: str, compute: Callable[[], bytes]) -> bytes:
        return self.gather(key, compute() if self.rank == 0 else b"")[0]

    def gather(self, key: str, mine: bytes) -> list[bytes]:
        return [each.encode("latin-1") for each in self.agree(mine.decode("latin-1"))]

    def agree(self, mine: Any, obstacle: str | None = None) -> list[Any]:
        """Every rank's value. Raises _IncomparableError if any has an obstacle."""
        self.group.check()
        answers = exchange([obstacle, mine])
        if causes := [cause for cause, _ in answers if cause]:
            raise _IncomparableError(causes[0])
        return [value for _, value in answers]


@dataclass(frozen=True)
class Challenger:
    """A `FinalModel` that also scores the champion."""

    final_model: FinalModel
    setup: TrainingSetup
    plan: data.LoadPlan
    """That by which the job's rows were loaded."""
    scratch_limit: int | None

    def trees(self, rounds: int) -> Forest:
        return self.final_model.trees(rounds)

    def score(self, group: ProcessGroup, model: Forest, rounds: int) -> ScoredModel:
        scored = self.final_model.score(group, model, rounds)
        return replace(scored, comparison=self.compare(group, scored))

    def compare(self, group: ProcessGroup, scored: ScoredModel) -> Comparison:
        """Scores the champion, or says why it cannot be. That never fails the job. Collective."""
        key = self.setup.chosen.compared
        assert key
        champion, schema, content = Champion.unpack(group.champion())
        comparison = Comparison(
            metric=key, challenger_score=scored.metrics[key], champion=champion, obstacle=champion.problem
        )
        if champion.problem or not champion.model:
            return comparison
        try:
            rows, scorer = self._predict(_RanksInStep(group), champion, schema, content, scored.model)
        except _IncomparableError as error:
            return comparison.replace(obstacle=str(error))
        return comparison.replace(champion_score=rows.score(scorer, [split_metric(key)[1]])[key])

    def _predict(
        self, peers: _RanksInStep, champion: Champion, schema: bytes, content: bytes, challenger: Forest
    ) -> tuple[HeldOut, ModelScorer]:
        """The champion's margins, once all ranks have theirs and they are known to be of the job's rows."""
        setup, shard = self.setup, self.setup.shard
        dataset = split_metric(setup.chosen.compared or "")[0]
        try:
            model, scorer = alone(self._open, champion, schema, content, challenger)
            if not data.reads_alike(model.schema, shard.schema):
                room = headroom.free_scratch(setup.context.scratch, self.scratch_limit)
                plan = self.plan.for_model(model.schema, shard.schema, dataset)
                shard = data.Loader(plan, setup.context.scratch, room, setup.threads).load(peers)
            margins = alone(self._margins, peers.group, model.booster, shard, dataset)
            rows = HeldOut(dataset, partial(shard.batches, dataset), margins).without_features()
        except JobError as error:
            peers.agree(None, str(error))
            raise
        except XGBoostError as error:
            if is_lost_peer(error):
                raise
            peers.agree(None, gist(error))
            raise
        finally:
            if shard is not setup.shard:
                shard.close()
        difference = data.truth_digest(rows.batches()) - data.truth_digest(setup.shard.batches(dataset))
        if sum(peers.agree(difference)) % 2**64:
            raise _IncomparableError(f"read with its schema, the files give other {dataset} rows or labels")
        return rows, scorer

    def _open(
        self, champion: Champion, schema: bytes, content: bytes, challenger: Forest
    ) -> tuple[TrainedModel, ModelScorer]:
        setup = self.setup
        metric = split_metric(setup.chosen.compared or "")[1]
        model = parse_model(bytearray(content), schema, champion.model, champion.model).at_best_round()
        model.booster.set_param(setup.device_params)
        own = next(iter(challenger.parts())).load(setup.device_params)
        theirs, ours = _learner(model.booster), _learner(own)
        if cause := why_incomparable(metric, theirs, model.schema, ours, setup.shard.schema):
            raise JobError(Reason.INVALID_MODEL, cause)
        own_settings = dry_run.objective_settings(theirs)  # A metric may read others, such as an alpha.
        settings = {name: value for name, value in setup.model_params.items() if name not in own_settings}
        if setting := _OF_THE_METRIC.get(metric_family(metric)):
            settings[setting[0]] = setup.model_params.get(*setting)
        scorer = ModelScorer(model.booster, setup.context.device, settings, any_layout=True)
        return model, scorer.at(model.schema.threshold)

    def _margins(
        self, group: ProcessGroup, booster: xgboost.Booster, shard: data.Shard, dataset: str
    ) -> list[NDArray[np.float32]]:
        margins = []
        for batch in shard.batches(dataset):
            group.check()
            each = self.setup.context.device.margins(booster, batch.features, base_margins(booster, batch))
            margins.append(each.reshape(len(batch), -1))
        return margins


def _learner(booster: xgboost.Booster) -> Any:
    return json.loads(booster.save_config())["learner"]
