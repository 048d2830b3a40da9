"""After the scan: one schema from all ranks' summaries, and this rank's way into its codes."""

from collections import Counter
from dataclasses import replace

import numpy as np

from xgbjob_worker.data import labels, vocabulary
from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.columns import Codebook
from xgbjob_worker.data.mistakes import listed, shown
from xgbjob_worker.data.plan import Plan
from xgbjob_worker.data.roles import legal_names
from xgbjob_worker.data.scan import Scan
from xgbjob_worker.data.schema import Feature, Label, Schema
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
            raise JobError("NoRows", f"data.{dataset}: {public(getattr(spec, dataset))} has no row{which}")
        if unlabelled[dataset]:
            warnings.append(f"data.{dataset}: rows with no label are left out: {unlabelled[dataset]:,}")
    return rows, warnings


class Agreement:
    def __init__(self, plan: Plan, scan: Scan) -> None:
        self._plan = plan
        self._summaries = scan.summaries
        self.rows, left_out = count_rows(plan, scan)
        self.warnings = plan.inventory.warnings + plan.roles.warnings + left_out
        self.schema = self._known_schema(plan.schema) if plan.schema else self._new_schema()
        self._codes = {}
        for index, column in enumerate([] if plan.schema else scan.converter.features):
            if (categories := self.schema.features[index].categories) is not None:
                codes = [*map(Codebook(categories).code, column.codes), np.nan]
                self._codes[index] = np.array(codes, np.float32)
        label = scan.converter.label
        self._encode = labels.encoder(plan, label.column, self.schema.classes) if label else None

    def recode(self, batch: Batch) -> Batch:
        features = batch.features
        if self._plan.layout.sparse:
            features.resize((len(batch), self.schema.num_features))
        else:
            for index, codes in self._codes.items():
                own = features[:, index]
                own[:] = codes.take(np.fmin(own, len(codes) - 1).astype(np.intp))
            features = np.ascontiguousarray(features)
        return replace(batch, features=features, label=self._encode(batch.label) if self._encode else None)

    def _new_schema(self) -> Schema:
        plan, roles = self._plan, self._plan.roles
        if plan.layout.sparse:
            schema = Schema.numbered(max(summary.width for summary in self._summaries))
            return schema if plan.predicts else self._labelled(schema)
        names = (
            legal_names(roles.features)
            if plan.layout.named
            else [f"f{i}" for i in range(len(roles.features))]
        )
        features = [self._feature(index, name) for index, name in enumerate(names)]
        if dates := [feature.column for feature in features if feature.type == "date"]:
            self.warnings.append(f"the model takes dates as days since 1970-01-01: {listed(dates)}")
        if times := [feature.column for feature in features if feature.type == "time"]:
            self.warnings.append(f"the model takes times as seconds: {listed(times)}")
        schema = Schema(features=features, named=plan.layout.named, columns=plan.layout.columns)
        return schema if plan.predicts else self._labelled(schema)

    def _feature(self, index: int, name: str) -> Feature:
        column = self._plan.roles.features[index]
        findings = [summary.features[index] for summary in self._summaries]
        kind = vocabulary.kind_of(column, findings)
        if kind != "category" or not any(finding.words for finding in findings):
            return Feature(name=name, column=column, type="number" if kind == "category" else kind)
        categories = vocabulary.categories_of(column, findings)
        if column not in self._plan.roles.categorical:
            typed, decimal = any(finding.typed for finding in findings), self._plan.spec.decimal
            try:
                self.warnings += vocabulary.doubts(column, categories, typed, self.rows.total(), decimal)
            except JobError as error:
                location = next(finding.location for finding in findings if finding.location)
                raise JobError(error.reason, f"{location}: {error}") from None
        return Feature(name=name, column=column, type=kind, categories=categories)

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
        classes = labels.classes_of(plan, [summary.label for summary in self._summaries if summary.label])
        self.warnings += vocabulary.lookalikes(label.column, classes or [])
        missing = [value if isinstance(value, int | str) else str(value) for value in plan.missing]
        return schema.replace(label=label, classes=classes, missing=missing)
