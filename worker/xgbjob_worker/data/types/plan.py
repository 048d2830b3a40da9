"""What is known of the columns before a row is read."""

from dataclasses import dataclass
from typing import Any

from xgbjob_api.spec.data import Offset, Positive
from xgbjob_worker.data.errors import invalid
from xgbjob_worker.data.read import Inventory, Layout
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.types.options import ColumnOptions
from xgbjob_worker.data.types.roles import Roles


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
        inherited = self.schema.missing if self.schema else []
        spelled = set(map(str, inherited))
        return [*inherited, *(value for value in self.options.missing if str(value) not in spelled)]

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

    def check_objective(self) -> None:
        """Refuses an objective that lacks the bounds or the queries that it needs."""
        if self.objective == "survival:aft" and "upper" not in self.roles.by_role:
            raise invalid("survival:aft needs both bounds of the label: set data.labelUpper")
        if (self.grouped or self.objective.startswith("rank:")) and "group" not in self.roles.by_role:
            for source in self.inventory.sources:
                if not source.group_sizes:
                    raise invalid(
                        f"{self.objective} needs the queries of {source.file.location}: set data.group, "
                        "or give its rows a qid, or put their sizes in a .query file beside it"
                    )
