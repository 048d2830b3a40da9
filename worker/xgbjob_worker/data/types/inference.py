"""Derives the job's one schema from what all ranks have seen of the columns."""

from collections.abc import Sequence

from xgbjob_worker.data.errors import invalid, listed, shown
from xgbjob_worker.data.schema import Feature, Label, Schema
from xgbjob_worker.data.types import categories, classes
from xgbjob_worker.data.types.columns import ColumnProfile
from xgbjob_worker.data.types.conversion import Converter
from xgbjob_worker.data.types.encoding import Encoder
from xgbjob_worker.data.types.plan import ColumnPlan
from xgbjob_worker.data.types.profile import TableProfile
from xgbjob_worker.data.types.roles import legal_names
from xgbjob_worker.data.values import missing
from xgbjob_worker.errors import JobError


def infer_schema(
    plan: ColumnPlan, converter: Converter, tables: Sequence[TableProfile], rows: int
) -> tuple[Encoder, list[str]]:
    """The job's schema, with this rank's encoder into it, and the warnings about the columns.

    `tables` are all ranks' profiles, and `rows` is the number of rows that they cover.
    """
    inference = _Inference(plan, converter, tables, rows)
    return Encoder(plan, converter, inference.schema, inference.used, tables), inference.warnings


class _Inference:
    """Builds the schema, and collects warnings on the way. Every rank comes to the same result."""

    def __init__(
        self, plan: ColumnPlan, converter: Converter, tables: Sequence[TableProfile], rows: int
    ) -> None:
        self._plan = plan
        self._tables = tables
        self._rows = rows
        self.warnings: list[str] = []
        self._named = {c.column for c in converter.filters if c.rules.values}
        self.used = [
            index
            for index in range(len(plan.roles.features))
            if not categories.is_left_out(self._profiles(index))
        ]
        self.schema = self._known_schema(plan.schema) if plan.schema else self._new_schema()

    def _new_schema(self) -> Schema:
        """The schema of a model that is trained from scratch."""
        plan, roles = self._plan, self._plan.roles
        if plan.layout.sparse:
            schema = Schema.numbered(max(table.width for table in self._tables))
            return schema if plan.predicts else self._labelled(schema)
        columns = [roles.features[index] for index in self.used]
        self._note_left_out(sorted(set(roles.features).difference(columns), key=roles.features.index))
        names = legal_names(columns) if plan.layout.named else [f"f{i}" for i in range(len(columns))]
        features = [self._feature(index, name) for index, name in zip(self.used, names, strict=True)]
        parsed = [roles.features[i] for i in self.used if any(f.parsed for f in self._profiles(i))]
        if parsed:
            self.warnings.append(
                f"numbers that are stored as text are used as numbers: {listed(parsed)}. "
                "List codes in data.categorical, and others in data.numeric"
            )
        if dates := [feature.column for feature in features if feature.type == "date"]:
            self.warnings.append(f"the model takes dates as days since 1970-01-01: {listed(dates)}")
        if times := [feature.column for feature in features if feature.type == "time"]:
            self.warnings.append(f"the model takes times as seconds: {listed(times)}")
        schema = Schema(features=features, named=plan.layout.named, columns=plan.layout.columns)
        return schema if plan.predicts else self._labelled(schema)

    def _profiles(self, index: int) -> list[ColumnProfile]:
        return [table.features[index] for table in self._tables]

    def _note_left_out(self, columns: list[str]) -> None:
        """Warns of the columns that are nearly unique. Refuses if no other is left."""
        note = (
            f"text that is nearly unique, like an id, is left out: {listed(columns)}. To learn from it, "
            "and to have its values in the model, name it in data.features or data.categorical"
        )
        if not self.used:
            raise invalid(f"no column is left to learn from, since {note}")
        self.warnings += [note] if columns else []

    def _feature(self, index: int, name: str) -> Feature:
        """One feature, with its type and any categories."""
        column, decimal = self._plan.roles.features[index], self._plan.options.decimal
        profiles = self._profiles(index)
        if (kind := categories.kind_of(column, profiles)) != "category":
            return Feature(name=name, column=column, type=kind)
        evidence = categories.evidence_of(profiles)
        if column in self._named:
            evidence.add("named")
        values = missing.values_among(evidence)
        if not (found := categories.categories_of(column, profiles, decimal, missing.AMBIGUOUS - values)):
            return Feature(name=name, column=column)
        if column not in self._plan.roles.categorical:
            self.warnings += missing.notes(shown(column), evidence, values)
            try:
                self.warnings += categories.check_categories(column, found, decimal)
            except JobError as error:
                location = next(profile.location for profile in profiles if profile.location)
                raise JobError(error.reason, f"{location}: {error}") from None
        return Feature(name=name, column=column, type=kind, categories=found)

    def _known_schema(self, schema: Schema) -> Schema:
        """The schema of an existing model, with warnings of what that model has not seen."""
        for index, column in enumerate(self._plan.roles.features):
            if unseen := sum(table.features[index].unseen for table in self._tables):
                self.warnings.append(
                    f"column {shown(column)}: categories that the model has not seen are taken as missing, "
                    f"in {unseen:,} of {self._rows:,} rows"
                )
        if (width := max(table.width for table in self._tables)) > schema.num_features:
            self.warnings.append(
                f"the model has no features {schema.num_features} to {width - 1}: they are ignored"
            )
        return schema if self._plan.predicts else self._labelled(schema)

    def _labelled(self, schema: Schema) -> Schema:
        """Adds the label, its classes, the offset and `data.missing` to a schema."""
        plan, by_role = self._plan, self._plan.roles.by_role
        label = Label(
            column=by_role["label"],
            upper=by_role.get("upper"),
            weight=by_role.get("weight"),
            group=by_role.get("group"),
            positive=plan.positive,
        )
        profiles = [table.label for table in self._tables if table.label]
        self.warnings += classes.check_held_out(plan, profiles)
        found = classes.classes_of(plan, profiles)
        self.warnings += categories.lookalikes(label.column, found or [])
        if not plan.schema:
            evidence = categories.evidence_of([profile.column for profile in profiles]) - {"None"}
            self.warnings += missing.notes(shown(label.column), evidence, {"NA"}.intersection(found or ()))
        missing_values = [value if isinstance(value, int | str) else str(value) for value in plan.missing]
        return schema.replace(label=label, classes=found, missing=missing_values).with_offset(plan.offset)
