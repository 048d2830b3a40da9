"""Stage 3: decides which rank and which data set each row goes to.

`assignment.py` gives rows to ranks, and `balance.py` checks the outcome. `queries.py` keeps the rows of a
query together. `splits.py` holds rows out and makes folds, by cutting `row_order.py`'s order: each class by
itself in `strata.py`, and between groups or times in `blocks.py`. `outcome.py` sums up what came of it.
"""

from xgbjob_worker.data.partition.assignment import (
    RUN_ROWS,
    RowSelection,
    all_learn,
    own_rows,
    round_robin,
    select_rows,
)
from xgbjob_worker.data.partition.balance import RowStats, ShardStats, gather_stats, is_unbalanced, total_rows
from xgbjob_worker.data.partition.outcome import Fold, Period, Periods, SplitOutcome, SplitTally
from xgbjob_worker.data.partition.queries import are_scattered, sorted_by_query
from xgbjob_worker.data.partition.row_order import RowOrder
from xgbjob_worker.data.partition.splits import Splitter

__all__ = [
    "RUN_ROWS",
    "Fold",
    "Period",
    "Periods",
    "RowOrder",
    "RowSelection",
    "RowStats",
    "ShardStats",
    "SplitOutcome",
    "SplitTally",
    "Splitter",
    "all_learn",
    "are_scattered",
    "gather_stats",
    "is_unbalanced",
    "own_rows",
    "round_robin",
    "select_rows",
    "sorted_by_query",
    "total_rows",
]
