"""Replaces a rank's own codes for categories and classes with those of the schema that all ranks share."""

from dataclasses import replace

import numpy as np

from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.types import classes
from xgbjob_worker.data.types.category_index import CategoryIndex
from xgbjob_worker.data.types.conversion import Converter
from xgbjob_worker.data.types.plan import ColumnPlan


class Encoder:
    """Turns the batches that one `Converter` has made into those that the model takes."""

    def __init__(self, plan: ColumnPlan, converter: Converter, schema: Schema, used: list[int]) -> None:
        """`used` gives the position of each of the schema's features among the converter's."""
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
        label = converter.label
        self._label_codes = classes.encoder(plan, label.column, self.schema.classes) if label else None

    def encode(self, batch: Batch) -> Batch:
        """The batch with the shared codes, and only the features in use. It may change `batch` too."""
        features = batch.features
        if self._plan.layout.sparse:
            features.resize((len(batch), self.schema.num_features))
        else:
            for index, codes in self._codes.items():
                own = features[:, index]
                own[:] = codes.take(np.fmin(own, len(codes) - 1).astype(np.intp))
            whole = len(self._used) == features.shape[1]
            features = np.ascontiguousarray(features if whole else features[:, self._used])
        return replace(
            batch, features=features, label=self._label_codes(batch.label) if self._label_codes else None
        )
