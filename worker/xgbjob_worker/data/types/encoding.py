"""Replaces a rank's own codes for categories and classes with those of the schema that all ranks share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.types import classes, kept
from xgbjob_worker.data.types.category_index import CategoryIndex
from xgbjob_worker.data.types.conversion import Converter
from xgbjob_worker.data.types.plan import ColumnPlan
from xgbjob_worker.data.types.profile import TableProfile
from xgbjob_worker.data.values import Array


class Encoder:
    """Turns the batches that one `Converter` has made into those that the model takes."""

    def __init__(
        self,
        plan: ColumnPlan,
        converter: Converter,
        schema: Schema,
        used: list[int],
        tables: Sequence[TableProfile],
    ) -> None:
        """`used` gives the position of each of the schema's features among the converter's.

        `tables` are all ranks' profiles.
        """
        self.schema = schema
        self._plan = plan
        self._used = used
        self._codes = {}
        for position, index in enumerate([] if plan.schema else self._used):
            if (column := converter.features[index]).kind == "category":
                category_index = CategoryIndex(self.schema.features[position].categories or ())
                codes = np.array(
                    [*(category_index.code(w, plan.options.decimal) for w in column.codes), np.nan],
                    np.float32,
                )
                self._codes[index] = np.where(codes == CategoryIndex.UNSEEN, np.float32(np.nan), codes)
        self._kept_types = {
            name: kept.common_type(
                name, [each for table in tables for each in table.kept[index]], plan.keep_field
            )
            for index, name in enumerate(plan.roles.keep)
        }
        label = converter.label
        self._label_codes = classes.encoder(plan, label.column, self.schema.classes) if label else None

    def encode(self, batch: Batch) -> Batch:
        """The batch with shared codes and types, and only the features in use. It may change `batch` too."""
        features = batch.features
        if self._plan.layout.sparse:
            features.resize((len(batch), self.schema.num_features))
        else:
            for index, codes in self._codes.items():
                own = features[:, index]
                own[:] = codes.take(np.fmin(own, len(codes) - 1).astype(np.intp))
            whole = len(self._used) == features.shape[1]
            features = np.ascontiguousarray(features if whole else features[:, self._used])
        typed = {
            name: kept.typed(array, name, self._kept_types[name], self._plan.options.decimal)
            for name, array in batch.kept.items()
        }
        return replace(batch, features=features, label=self.labels(batch.label), kept=typed)

    def labels(self, own: Array | None) -> Array | None:
        """The labels that the model learns, from those that the converter has read."""
        return self._label_codes(own) if self._label_codes and own is not None else None
