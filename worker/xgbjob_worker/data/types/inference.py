"""After the scan: one schema from all ranks' summaries, and this rank's way into its codes."""

from collections import Counter
from dataclasses import replace

import numpy as np

from xgbjob_api.reasons import Reason
from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.errors import invalid, listed, shown
from xgbjob_worker.data.plan import Plan
from xgbjob_worker.data.schema import Feature, Label, Schema
from xgbjob_worker.data.spool.scan import Scan
from xgbjob_worker.data.types import categories, classes
from xgbjob_worker.data.types.category_index import Codebook
from xgbjob_worker.data.types.columns import Finding
from xgbjob_worker.data.types.roles import legal_names
from xgbjob_worker.data.values import missing
from xgbjob_worker.errors import JobError
from xgbjob_worker.storage import public


def count_rows(plan: Plan, scan: Scan) -> tuple[Counter[str], list[str]]:
    """Each data set's rows, and warnings of those that are left out. Refuses a data set with none."""
    rows: Counter[str] = Counter()
    unlabelled: Counter[str] = Counter()
    for tally in scan.tallies():
        dataset = scan.pieces[tally.piece].source.file.dataset
        rows[dataset] += tally.rows
        unlabelled[dataset] += tally.unlabelled
    spec, warnings = plan.spec, []
    for dataset in plan.inventory.layouts:
        if not rows[dataset]:
            which = (
                " with a label" if unlabelled[dataset] else " that passes data.filter" if spec.filter else ""
            )
            raise JobError(
                Reason.NO_ROWS, f"data.{dataset}: {public(getattr(spec, dataset))} has no row{which}"
            )
        if unlabelled[dataset]:
            warnings.append(f"data.{dataset}: rows with no label are left out: {unlabelled[dataset]:,}")
    return rows, warnings


class Agreement:
    def __init__(self, plan: Plan, scan: Scan) -> None:
        self._plan = plan
        self._summaries = scan.summaries
        self.rows, left_out = count_rows(plan, scan)
        self.warnings = plan.inventory.warnings + plan.roles.warnings + left_out
        self._named = {c.column for c in scan.converter.filters if c.reading.values}
        self._used = [
            index
            for index in range(len(plan.roles.features))
            if not categories.is_left_out(self._findings(index))
        ]
        self.schema = self._known_schema(plan.schema) if plan.schema else self._new_schema()
        self._codes = {}
        for position, index in enumerate([] if plan.schema else self._used):
            if (column := scan.converter.features[index]).kind == "category":
                book = Codebook(self.schema.features[position].categories or ())
                codes = np.array(
                    [*(book.code(w, plan.spec.decimal) for w in column.codes), np.nan], np.float32
                )
                self._codes[index] = np.where(codes == Codebook.UNSEEN, np.float32(np.nan), codes)
        label = scan.converter.label
        self._encode = classes.encoder(plan, label.column, self.schema.classes) if label else None

    def recode(self, batch: Batch) -> Batch:
        features = batch.features
        if self._plan.layout.sparse:
            features.resize((len(batch), self.schema.num_features))
        else:
            for index, codes in self._codes.items():
                own = features[:, index]
                own[:] = codes.take(np.fmin(own, len(codes) - 1).astype(np.intp))
            whole = len(self._used) == features.shape[1]
            features = np.ascontiguousarray(features if whole else features[:, self._used])
        return replace(batch, features=features, label=self._encode(batch.label) if self._encode else None)

    def _new_schema(self) -> Schema:
        plan, roles = self._plan, self._plan.roles
        if plan.layout.sparse:
            schema = Schema.numbered(max(summary.width for summary in self._summaries))
            return schema if plan.predicts else self._labelled(schema)
        columns = [roles.features[index] for index in self._used]
        self._note_left_out(sorted(set(roles.features).difference(columns), key=roles.features.index))
        names = legal_names(columns) if plan.layout.named else [f"f{i}" for i in range(len(columns))]
        features = [self._feature(index, name) for index, name in zip(self._used, names, strict=True)]
        parsed = [roles.features[i] for i in self._used if any(f.parsed for f in self._findings(i))]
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
        return [summary.features[index] for summary in self._summaries]

    def _note_left_out(self, columns: list[str]) -> None:
        note = (
            f"text that is nearly unique, like an id, is left out: {listed(columns)}. To learn from it, "
            "and to have its values in the model, name it in data.features or data.categorical"
        )
        if not self._used:
            raise invalid(f"no column is left to learn from, since {note}")
        self.warnings += [note] if columns else []

    def _feature(self, index: int, name: str) -> Feature:
        column, decimal = self._plan.roles.features[index], self._plan.spec.decimal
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
            if unseen := sum(summary.features[index].unseen for summary in self._summaries):
                self.warnings.append(
                    f"column {shown(column)}: categories that the model has not seen are taken as missing, "
                    f"in {unseen:,} of {self.rows.total():,} rows"
                )
        if (width := max(summary.width for summary in self._summaries)) > schema.num_features:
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
        findings = [summary.label for summary in self._summaries if summary.label]
        self.warnings += classes.check_held_out(plan, findings)
        found = classes.classes_of(plan, findings)
        self.warnings += categories.lookalikes(label.column, found or [])
        if not plan.schema:
            clues = categories.clues_of([finding.column for finding in findings]) - {"None"}
            self.warnings += missing.notes(shown(label.column), clues, {"NA"}.intersection(found or ()))
        gaps = [value if isinstance(value, int | str) else str(value) for value in plan.missing]
        return schema.replace(label=label, classes=found, missing=gaps)
