"""Takes over the checkpoints of release 0.1.0, which knew its input only by the files' sizes and times.

It may have read the same files as other rows, and it averaged some metrics over the ranks. So its trees are
scored on today's rows: they count only if they give the training metrics that they gave then.
"""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from xgbjob_api.spec import Data
from xgbjob_worker.boosting import one_rank
from xgbjob_worker.boosting.meta_info import MetaInfo
from xgbjob_worker.boosting.model.model_json import concatenate
from xgbjob_worker.boosting.scoring.scorer import MarginScorer, ModelScorer
from xgbjob_worker.checkpoint.journal import History, Segment
from xgbjob_worker.data import Shard
from xgbjob_worker.metrics import SINGLE_PROCESS_ONLY, metric_family, ranks_all_rows
from xgbjob_worker.rank.device import Device

_SCHEMA_FIELDS: Any = {
    **dict.fromkeys(("named", "columns", "classes", "missing"), True),
    "features": {"__all__": {"name", "column", "type", "categories"}},
    "label": {"column", "upper", "group", "positive"},
}
_MANY = "\0features\0"


def former_inputs(data: Data, share: Shard) -> dict[str, Any]:
    """What stood for the rows in that release's fingerprint."""
    schema = share.schema.model_dump(mode="json", exclude_none=True, include=_SCHEMA_FIELDS) | {"version": 1}
    return {
        "data": data.model_dump(mode="json", exclude_defaults=True, exclude={"external_memory"}),
        "files": [
            file.model_dump(include={"location", "size", "version", "dataset"}) for file in share.files
        ],
        "schema": schema | {"features": _MANY} if share.schema.width else schema,
    }


def former_fingerprint(
    inputs: Mapping[str, Any], initial: str | None, params: Mapping[str, Any], width: int | None
) -> str:
    """`width` is that of a schema that lists no features, all of which that release listed."""
    parts = {**inputs, "initial": initial, "params": {**params, "seed_per_iteration": True}}
    before, many, after = json.dumps(parts, sort_keys=True).partition(json.dumps(_MANY))
    digest = hashlib.sha256(before.encode())
    if many and width:
        for n in range(width):
            digest.update(
                b'%s{"column": "%d", "name": "f%d", "type": "number"}' % (b", " if n else b"[", n, n)
            )
        digest.update(b"]")
    digest.update(after.encode())
    return digest.hexdigest()


class StaleCheckpointsError(Exception):
    """Says why the checkpoints cannot be taken over."""


@dataclass(frozen=True)
class Migration:
    """Its calls are collective."""

    share: Shard
    device: Device
    params: Mapping[str, Any]
    initial: xgboost.Booster | None
    private: bool
    """The rows are a party's. The fingerprint has always covered those."""
    drops_trees: bool

    def migrate(self, segments: list[Segment]) -> list[Segment]:
        """The same rounds, with the metrics that this release gives them."""
        cause = one_rank.cause(self.params.get("objective", ""))
        if cause and any(segment.ranks != 1 for segment in segments):
            raise StaleCheckpointsError(f"an earlier release grew their trees on several ranks, but {cause}")
        history = [metrics for segment in segments for metrics in segment.history]
        place = {"device": self.device.name, "nthread": self.params["nthread"]}
        trees = xgboost.Booster(place, model_file=concatenate([s.model for s in segments]).encode())
        scorer = ModelScorer(trees, self.device, self.params, private=self.private)
        for dataset in [name for name in ("train", "validation") if name in self.share.rows]:
            fields = MetaInfo.of(self.share.batches(dataset)).fields()
            rows = MarginScorer(scorer, dataset, fields)
            margins = self._margins(trees, dataset, self._start(dataset))
            now = rows.score(margins, self.params["eval_metric"])
            stale = [key.partition("-")[2] for key in now if not _same(now[key], history[-1][key])]
            if dataset == "train" and not self.private:
                self._require_same_rows(
                    scorer, fields | {"base_margin": np.concatenate(margins)}, stale, segments[-1]
                )
            if stale:
                history = self._rescore(trees, dataset, rows, stale, history)
        return [replace(segment, history=history[segment.start : segment.end]) for segment in segments]

    def _require_same_rows(
        self, scorer: ModelScorer, fields: Mapping[str, NDArray[Any]], stale: list[str], last: Segment
    ) -> None:
        """Some metric must be what it was, and any other must be one that was averaged over the ranks."""
        metrics = self.params["eval_metric"]
        averaged = [m for m in stale if last.ranks != 1 and ranks_all_rows(m, grouped=False)]
        if stale != averaged:
            raise StaleCheckpointsError(
                "an earlier release wrote them, and their trees were grown on other rows"
            )
        known = [m for m in metrics if m not in stale and math.isfinite(last.history[-1][f"train-{m}"])]
        comparable = [metric for metric in averaged if metric_family(metric) not in SINGLE_PROCESS_ONLY]
        if not known and comparable and last.ranks == xgboost.collective.get_world_size():
            again = scorer.evaluate("train", fields, comparable)
            known = [key for key in again if _same(again[key], last.history[-1][key])]
        if not known:
            raise StaleCheckpointsError(
                "an earlier release wrote them, and none of their metrics shows that the rows are the same"
            )

    def _rescore(
        self, trees: xgboost.Booster, dataset: str, rows: MarginScorer, metrics: list[str], history: History
    ) -> History:
        if self.drops_trees:
            raise StaleCheckpointsError(
                f"an earlier release gave them another {dataset}-{metrics[0]}, and with dropout, earlier "
                "rounds cannot be scored again"
            )
        margins, rescored = self._start(dataset), []
        for index, recorded in enumerate(history):
            margins = self._margins(trees[index : index + 1], dataset, margins)
            rescored.append(recorded | rows.score(margins, metrics))
        return rescored

    def _start(self, dataset: str) -> list[NDArray[np.float32]] | None:
        return self._margins(self.initial, dataset, None) if self.initial else None

    def _margins(
        self, trees: xgboost.Booster, dataset: str, before: Sequence[NDArray[np.float32]] | None
    ) -> list[NDArray[np.float32]]:
        """Each batch's, starting from `before` or else from the intercept."""
        return [
            self.device.margins(trees, batch.features, before[index] if before else None)
            for index, batch in enumerate(self.share.batches(dataset))
        ]


def _same(now: float, then: float) -> bool:
    return math.isclose(now, then, rel_tol=1e-7) or (math.isnan(now) and math.isnan(then))
