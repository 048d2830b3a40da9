"""Collects what a matrix holds beside its features: labels, weights and queries."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from xgbjob_worker.data import Batch


@dataclass
class MetaInfo:
    """A matrix's labels, weights and queries, collected batch by batch.

    A query may span batches, so groups can only be told at the end.
    """

    columns: dict[str, list[NDArray[Any]]] = field(default_factory=dict)

    @classmethod
    def of(cls, batches: Iterable[Batch]) -> Self:
        info = cls()
        for batch in batches:
            info.add(batch)
        return info

    def add(self, batch: Batch) -> None:
        columns = row_fields(batch) | {"qid": batch.qid, "weight": batch.weight}
        for name, values in columns.items():
            if values is not None:
                self.columns.setdefault(name, []).append(np.array(values))

    def fields(self) -> dict[str, NDArray[Any]]:
        """Returns them as `DMatrix.set_info` takes them. With queries, each has its first row's weight."""
        fields = {name: np.concatenate(parts) for name, parts in self.columns.items()}
        if (qid := fields.pop("qid", None)) is not None:
            _, starts, fields["group"] = np.unique(qid, return_index=True, return_counts=True)
            if "weight" in fields:
                fields["weight"] = fields["weight"][starts]
        return fields


def row_fields(batch: Batch) -> dict[str, NDArray[Any]]:
    """The fields that have one value for each row."""
    fields = {"label": batch.label, "weight": batch.weight if batch.qid is None else None}
    if batch.label_upper is not None:
        fields |= {"label_lower_bound": batch.label, "label_upper_bound": batch.label_upper}
    return {name: values for name, values in fields.items() if values is not None}
