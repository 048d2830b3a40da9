"""All that is known before a row is read. This is where `spec.data` becomes the settings of each stage."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from xgbjob_api.spec.data import Column, Data, Split
from xgbjob_worker.data.read import DATASETS, Inventory, ParseOptions, ReadOptions
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.types import ColumnOptions, ColumnPlan, Roles, assign_roles
from xgbjob_worker.peers import Peers


@dataclass(frozen=True)
class LoadPlan:
    """The files, the columns' roles and each stage's settings. It is the same on every rank."""

    read: ReadOptions
    inventory: Inventory
    columns: ColumnPlan
    split: Split | None
    """None also where there are no training rows to split."""
    datasets: list[str]
    """Those that have files, and those that the split makes."""
    kept: dict[Column, str] = field(default_factory=dict)
    """The name of each column that held-out rows carry."""

    @classmethod
    def make(
        cls,
        spec: Data,
        peers: Peers,
        objective: str,
        schema: Schema | None,
        num_class: int | None = None,
        *,
        keep: list[Column] | None = None,
        labelled: bool = True,
        key: Column | None = None,
    ) -> Self:
        """Has one rank list the files, and matches the spec to their columns.

        `schema` is that of a model to continue or to apply. `assign_roles` explains the last three.
        """
        read = _read_options(spec, ranking=labelled and objective.startswith("rank:"))
        inventory = Inventory.model_validate_json(
            peers.once("files", lambda: Inventory.discover(read).model_dump_json().encode())
        )
        options = column_options(spec)
        roles = assign_roles(options, inventory.layout, schema, keep, labelled=labelled, key=key)
        columns = ColumnPlan(options, inventory, roles, objective, schema, num_class)
        if labelled and not columns.predicts:
            columns.check_objective()
        return cls(read, inventory, columns, spec.split if spec.train else None, _datasets_of(spec))

    def keeping(self, keep: Sequence[Column]) -> Self:
        """The same plan, with held-out rows that carry these input columns."""
        columns, names = self.columns.reporting(keep, DATASETS if self.split else ("validation", "test"))
        return replace(self, columns=columns, kept=names)

    def for_model(self, model: Schema, own: Schema, dataset: str) -> Self:
        """The plan that gives one data set's rows and labels again, with another model's features.

        `own` is the schema that this plan has given. Only the files that hold those rows are read.
        """
        split = self.split if getattr(self.split, dataset, 0) else None
        files = "train" if split else dataset
        inventory = self.inventory.replace(
            sources=[source for source in self.inventory.sources if source.file.dataset == files]
        )
        return replace(
            self,
            read=replace(self.read, parse=replace(self.read.parse, missing=())),
            inventory=inventory,
            columns=self.columns.for_model(model, own, inventory),
            split=split,
            datasets=[name for name in self.datasets if name == files or getattr(split, name, False)],
            kept={},
        )

    def is_held_out(self, dataset: str) -> bool:
        """Whether some model scores the data set's rows without having learnt from them."""
        return dataset != "train" or bool(self.split and self.split.folds)

    def with_roles(self, roles: Roles) -> Self:
        """The same plan, with other roles for the columns."""
        return replace(self, columns=replace(self.columns, roles=roles))


def _datasets_of(spec: Data) -> list[str]:
    """The data sets that have files or that the split makes, in the order train, validation, test."""
    split = spec.split if spec.train else None
    return [dataset for dataset in DATASETS if getattr(spec, dataset) or getattr(split, dataset, 0)]


def _read_options(spec: Data, *, ranking: bool) -> ReadOptions:
    return ReadOptions(
        locations={dataset: location for dataset in DATASETS if (location := getattr(spec, dataset))},
        parse=ParseOptions(
            format=spec.format,
            columns=spec.columns,
            header=spec.header,
            delimiter=spec.delimiter,
            decimal=spec.decimal,
            encoding=spec.encoding,
            skip_rows=spec.skip_rows,
            missing=spec.missing or (),
        ),
        filters=spec.filter or (),
        features=spec.features or (),
        drop=spec.drop or (),
        query_files=ranking and spec.group is None,
    )


def column_options(spec: Data) -> ColumnOptions:
    """The settings of the types stage."""
    return ColumnOptions(
        label=spec.label,
        label_upper=spec.label_upper,
        weight=spec.weight,
        offset=spec.offset,
        group=spec.group,
        split_by=spec.split.by if spec.split else None,
        split_time=spec.split.time if spec.split else None,
        split_gap=spec.split.gap if spec.split else None,
        stratify=bool(spec.split and spec.split.stratify),
        features=spec.features or (),
        drop=spec.drop or (),
        categorical=spec.categorical or (),
        numeric=spec.numeric or (),
        columns=spec.columns or (),
        positive=spec.positive,
        filter=spec.filter or (),
        missing=spec.missing or (),
        decimal=spec.decimal,
        trains=bool(spec.train),
    )
