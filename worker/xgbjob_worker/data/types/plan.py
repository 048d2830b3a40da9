"""What is known of the columns before a row is read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from xgbjob_api.spec.data import Column, Offset, Positive
from xgbjob_worker.data.errors import invalid
from xgbjob_worker.data.read import Inventory, Layout
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.types import offsets, selection
from xgbjob_worker.data.types.lookup import ColumnLookup
from xgbjob_worker.data.types.options import ColumnOptions
from xgbjob_worker.data.types.roles import Roles

REPORT_FIELDS = "report.segments or report.predictions.keep"


@dataclass(frozen=True)
class ColumnPlan:
    """The columns' roles, with the objective and the model that decide how they are read."""

    options: ColumnOptions
    inventory: Inventory
    roles: Roles
    objective: str
    schema: Schema | None
    """The schema of the model that is continued, scored or applied."""
    num_class: int | None = None
    reported_in: Collection[str] | None = None
    """Where the kept columns are the report's: the data sets whose files have held-out rows."""
    rows_of: "ColumnPlan | None" = None
    """Where `schema` is a rival model's: the job's own plan, which still chooses the rows."""

    @property
    def primary(self) -> str:
        """The data set of which every rank that takes part needs rows."""
        return self.inventory.datasets[0]

    @property
    def layout(self) -> Layout:
        return self.inventory.layout

    @property
    def grouped(self) -> bool:
        """Whether the rows belong to queries."""
        return "group" in self.roles.by_role or any(source.group_sizes for source in self.inventory.sources)

    @property
    def predicts(self) -> bool:
        """Whether the rows are read without a label."""
        return "label" not in self.roles.by_role

    @property
    def classifies(self) -> bool:
        return self.objective.startswith(("binary:", "multi:"))

    @property
    def missing(self) -> list[Any]:
        """The spellings of a missing value: the model's, and then those that the job adds."""
        if self.rows_of:
            return self.rows_of.missing
        inherited = self.schema.missing if self.schema else []
        spelled = set(map(str, inherited))
        return [*inherited, *(value for value in self.options.missing if str(value) not in spelled)]

    @property
    def missing_in_features(self) -> list[Any]:
        """The same for the features. A rival model has only its own, as it does when it is served."""
        return self.schema.missing if self.schema and self.rows_of else self.missing

    @property
    def positive(self) -> Positive | None:
        """The rule that makes the label binary.

        The model's still holds while the label is the same column.
        """
        label = self.schema.label if self.schema else None
        same = label and (self.options.label is None or label.column == self.roles.by_role.get("label"))
        inherited = label.positive if label and same else None
        return self.options.positive or inherited

    @property
    def offset(self) -> Offset | None:
        """The manifest's offset or else the model's, with its column as the files name it."""
        rule = self.options.offset or (self.schema.offset if self.schema else None)
        return rule.replace(column=self.roles.by_role["offset"]) if rule else None

    @property
    def keep_field(self) -> str:
        """The field that names the kept columns, for messages."""
        return "predict.keep" if self.reported_in is None else REPORT_FIELDS

    def kept_in(self, dataset: str) -> list[str]:
        """The columns to keep from the files of a data set."""
        return self.roles.keep if self.reported_in is None or dataset in self.reported_in else []

    def reporting(self, keep: Sequence[Column], datasets: Collection[str]) -> tuple[Self, dict[Column, str]]:
        """The plan that also keeps these columns for the report, with no role changed, and their names."""
        lookup = ColumnLookup(self.layout)
        names = {column: lookup.one(column, REPORT_FIELDS) for column in keep}
        roles = replace(self.roles, keep=list(dict.fromkeys(names.values())))
        return replace(self, roles=roles, reported_in=datasets), names

    def for_model(self, model: Schema, own: Schema, inventory: Inventory) -> Self:
        """The plan that reads a rival model's features and offset, with the labels of the schema `own`."""
        lookup, splits = ColumnLookup(self.layout), "train" in inventory.datasets
        options = replace(self.options, features=(), drop=(), offset=None, trains=False)
        options = replace(options, stratify=options.stratify and splits)
        unneeded = ("offset",) if splits else ("offset", "by", "time")
        by_role = {role: name for role, name in self.roles.by_role.items() if role not in unneeded}
        if offset := offsets.column_of(None, lookup, model):
            by_role["offset"] = offset
        features = []
        if not self.layout.sparse:
            features = selection.of_model(options, lookup, model, {*by_role.values()}, ())
        elif model.named:
            raise invalid("the model takes named columns, which libsvm and RecordIO do not have")
        return replace(
            self,
            options=options,
            inventory=inventory,
            roles=replace(self.roles, features=features, by_role=by_role, keep=[]),
            schema=model.replace(label=own.label, classes=own.classes),
            reported_in=None,
            rows_of=self,
        )

    def check_objective(self) -> None:
        """Refuses an objective that lacks the bounds or the queries that it needs, or classes for strata."""
        if self.options.stratify and self.grouped:
            raise invalid("data.split.stratify picks single rows, and queries must stay whole: remove it")
        if self.options.stratify and not (self.classifies or self.positive):
            raise invalid(
                f"data.split.stratify needs classes, and {self.objective} has none: "
                "remove it, or set data.positive"
            )
        if self.objective == "survival:aft" and "upper" not in self.roles.by_role:
            raise invalid("survival:aft needs both bounds of the label: set data.labelUpper")
        if (self.grouped or self.objective.startswith("rank:")) and "group" not in self.roles.by_role:
            for source in self.inventory.sources:
                if not source.group_sizes:
                    raise invalid(
                        f"{self.objective} needs the queries of {source.file.location}: set data.group, "
                        "or give its rows a qid, or put their sizes in a .query file beside it"
                    )
