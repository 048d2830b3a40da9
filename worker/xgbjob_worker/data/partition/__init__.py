"""Stage 3: decides which rank and which data set each row goes to.

`assignment.py` gives rows to ranks, and `balance.py` checks the outcome. `splits.py` holds rows out for
validation and test, and `queries.py` keeps the rows of a query together.
"""

from xgbjob_worker.data.partition.assignment import RUN_ROWS, RowSelection, own_rows, round_robin, select_rows
from xgbjob_worker.data.partition.balance import RowStats, ShardStats, gather_stats, is_unbalanced, total_rows
from xgbjob_worker.data.partition.queries import are_scattered, sorted_by_query
from xgbjob_worker.data.partition.splits import Splitter

__all__ = [
    "RUN_ROWS",
    "RowSelection",
    "RowStats",
    "ShardStats",
    "Splitter",
    "are_scattered",
    "gather_stats",
    "is_unbalanced",
    "own_rows",
    "round_robin",
    "select_rows",
    "sorted_by_query",
    "total_rows",
]
