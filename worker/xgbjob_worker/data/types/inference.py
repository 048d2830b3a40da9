"""After the scan: one schema from all ranks' summaries, and this rank's way into its codes."""

from collections.abc import Sequence

from xgbjob_worker.data.errors import invalid, listed, shown
from xgbjob_worker.data.schema import Feature, Label, Schema
from xgbjob_worker.data.types import categories, classes
from xgbjob_worker.data.types.columns import Finding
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
    return Encoder(plan, converter, inference.schema, inference.used), inference.warnings


class _Inference:
    """Builds the schema, and collects warnings on the way. Every rank comes to the same result."""

    def __init__(
        self, plan: ColumnPlan, converter: Converter, tables: Sequence[TableProfile], rows: int
    ) -> None:
        self._plan = plan
        self._tables = tables
        self._rows = rows
        self.warnings: list[str] = []
        self._named = {c.column for c in converter.filters if c.reading.values}
        self.used = [
            index
            for index in range(len(plan.roles.features))
            if not categories.is_left_out(self._findings(index))
        ]
        self.schema = self._known_schema(plan.schema) if plan.schema else self._new_schema()

    def _new_schema(self) -> Schema:
        plan, roles = self._plan, self._plan.roles
        if plan.layout.sparse:
            schema = Schema.numbered(max(table.width for table in self._tables))
            return schema if plan.predicts else self._labelled(schema)
        columns = [roles.features[index] for index in self.used]
        self._note_left_out(sorted(set(roles.features).difference(columns), key=roles.features.index))
        names = legal_names(columns) if plan.layout.named else [f"f{i}" for i in range(len(columns))]
        features = [self._feature(index, name) for index, name in zip(self.used, names, strict=True)]
        parsed = [roles.features[i] for i in self.used if any(f.parsed for f in self._findings(i))]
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

    def _findings(self, index: int) -> list[Finding]:
        return [table.features[index] for table in self._tables]

    def _note_left_out(self, columns: list[str]) -> None:
        note = (
            f"text that is nearly unique, like an id, is left out: {listed(columns)}. To learn from it, "
            "and to have its values in the model, name it in data.features or data.categorical"
        )
        if not self.used:
            raise invalid(f"no column is left to learn from, since {note}")
        self.warnings += [note] if columns else []

    def _feature(self, index: int, name: str) -> Feature:
        column, decimal = self._plan.roles.features[index], self._plan.options.decimal
        findings = self._findings(index)
        if (kind := categories.kind_of(column, findings)) != "category":
            return Feature(name=name, column=column, type=kind)
        clues = categories.clues_of(findings)
        if column in self._named:
            clues.add("named")
        values = missing.values_among(clues)
        if not (found := categories.categories_of(column, findings, decimal, missing.ALSO_WORDS - values)):
            return Feature(name=name, column=column)
        if column not in self._plan.roles.categorical:
            self.warnings += missing.notes(shown(column), clues, values)
            try:
                self.warnings += categories.doubts(column, found, decimal)
            except JobError as error:
                location = next(finding.location for finding in findings if finding.location)
                raise JobError(error.reason, f"{location}: {error}") from None
        return Feature(name=name, column=column, type=kind, categories=found)

    def _known_schema(self, schema: Schema) -> Schema:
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
        plan, singles = self._plan, self._plan.roles.singles
        label = Label(
            column=singles["label"],
            upper=singles.get("upper"),
            weight=singles.get("weight"),
            group=singles.get("group"),
            positive=plan.positive,
        )
        findings = [table.label for table in self._tables if table.label]
        self.warnings += classes.check_held_out(plan, findings)
        found = classes.classes_of(plan, findings)
        self.warnings += categories.lookalikes(label.column, found or [])
        if not plan.schema:
            clues = categories.clues_of([finding.column for finding in findings]) - {"None"}
            self.warnings += missing.notes(shown(label.column), clues, {"NA"}.intersection(found or ()))
        gaps = [value if isinstance(value, int | str) else str(value) for value in plan.missing]
        return schema.replace(label=label, classes=found, missing=gaps)
