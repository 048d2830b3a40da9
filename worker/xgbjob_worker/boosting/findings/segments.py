"""`report.segments`: the metrics of the rows that have each value of a column."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xgboost.core import XGBoostError

from xgbjob_worker.boosting.findings.ranks import locally
from xgbjob_worker.boosting.findings.subject import Subject
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.data import Batch
from xgbjob_worker.data.values import Array, arrow_numbers, arrow_strings
from xgbjob_worker.rank.collective import allreduce_sum, exchange, is_lost_peer

LISTED = 30
COUNTED = 2000
"""Of a column with more values, only those that have over one in so many rows can be listed."""
FEWEST = 5
"""The metrics of fewer rows would tell their labels."""
CHARACTERS = 200


def segments(subject: Subject, column: str, rows: HeldOut, light: HeldOut) -> list[dict[str, Any]]:
    """The most frequent values first, then the missing value, then all rarer ones together.

    `light` are the same `rows` without their columns.
    """
    summaries = exchange(locally(lambda: _candidates(subject, column, rows)))
    values = sorted({value for candidates, _ in summaries for value in candidates})
    complete = len(values) <= COUNTED and all(whole for _, whole in summaries)
    missing, rest = len(values), len(values) + 1
    codes = locally(lambda: [_codes(subject, column, batch, values) for batch in rows.batches()])
    counts = allreduce_sum(
        sum((np.bincount(c, minlength=rest + 1) for c in codes), np.zeros(rest + 1, np.int64))
    )
    # Which of the rarer values are candidates depends on the layout.
    least = max(FEWEST - 1, 0 if complete else counts.sum() / COUNTED)
    listed = [code for code in np.argsort(-counts[:missing], kind="stable")[:LISTED] if counts[code] > least]
    named: list[tuple[Any, str | None]] = [(code, values[code]) for code in listed]
    named += [(missing, None)] if counts[missing] >= FEWEST else []
    named_rows = [counts[code] for code, _ in named]
    if named and 0 < counts.sum() - sum(named_rows) < FEWEST:  # The total less the others would give theirs.
        del named[int(np.argmin(named_rows))]
    others = np.isin(np.arange(rest + 1), [code for code, _ in named], invert=True)

    def segment(members: Array) -> dict[str, Any]:
        scores = _scores(subject, locally(lambda: light.only(members[each] for each in codes)))
        metrics = {key.removeprefix(f"{rows.dataset}-"): score for key, score in scores.items()}
        return {"rows": counts[members].sum(), "metrics": metrics}

    found = [{"value": value, **segment(np.arange(rest + 1) == code)} for code, value in named]
    return found + ([{"value": None, "rest": True, **segment(others)}] if counts[others].any() else [])


def _scores(subject: Subject, rows: HeldOut) -> dict[str, float]:
    """Empty for rows that XGBoost refuses to score, as it does for some metrics if they weigh nothing."""
    try:
        return subject.score(rows)
    except XGBoostError as error:
        if is_lost_peer(error):
            raise
        return {}


def _candidates(subject: Subject, column: str, rows: HeldOut) -> tuple[list[str], bool]:
    """Values among which are all that are frequent on this rank, and whether it has no others.

    It is the summary of Misra and Gries: whenever there are too many counts, all drop until few are left.
    """
    counts, whole = Counter[str](), True
    for batch in rows.batches():
        found = pc.value_counts(_texts(subject, column, batch).drop_null())
        own = np.array(found.field("counts").to_pylist(), np.int64)
        drop = _surplus(own)
        frequent = np.flatnonzero(own > drop)
        texts = found.field("values")
        counts.update({texts[place].as_py(): int(own[place] - drop) for place in frequent.tolist()})
        if again := _surplus(np.fromiter(counts.values(), np.int64)):
            counts = Counter({value: count - again for value, count in counts.items() if count > again})
        whole &= not (drop or again)
    return list(counts), whole


def _surplus(counts: Array) -> int:
    """What all counts must drop by for at most `COUNTED` to stay above 0."""
    return int(np.partition(counts, -COUNTED - 1)[-COUNTED - 1]) if len(counts) > COUNTED else 0


def _codes(subject: Subject, column: str, batch: Batch, values: list[str]) -> Array:
    """Each row's place in `values`, which a missing value follows, and then any other."""
    places = pc.index_in(_texts(subject, column, batch), arrow_strings([*values, None]))
    return np.from_dlpack(places.fill_null(arrow_numbers(np.full(1, len(values) + 1, np.int32))[0]))


def _texts(subject: Subject, column: str, batch: Batch) -> pa.Array:
    """The column as text, with null for NaN and for the spellings in `data.missing`."""
    subject.group.check()
    texts = pc.utf8_slice_codeunits(batch.kept[column].cast(pa.string()), 0, CHARACTERS)
    spellings = [*subject.shard.schema.missing, *(subject.spec.data.missing or ())]
    absent = [f"{each:.15g}" if isinstance(each, float) else str(each) for each in spellings]
    absent += ["nan"] if pa.types.is_floating(batch.kept[column].type) else []
    return pc.if_else(pc.is_in(texts, arrow_strings(absent)), pa.nulls(len(texts), pa.string()), texts)
