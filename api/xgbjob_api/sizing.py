"""Estimates the memory and the disk that a job needs, from its rows, columns and parameters.

`needs` is a pure function. It serves `xgbjob validate --estimate`, and the figure that a job gives when it
has run out. The terms follow XGBoost's data structures, and `benchmarks/estimate.py` holds them against
measured peaks. Those for GPUs come from XGBoost's source alone, and have not been measured.
"""

import math

from xgbjob_api.base import Record

MIB = 1 << 20
HEADROOM = 1.25
"""What to ask for, relative to the estimated peak."""
MODEL_COPIES = 4
"""Finishing, checkpointing and resuming add at most this many times the model's size."""

_IDLE_RANK = 105 * MIB
_IDLE_TRACKER = 70 * MIB
_CUDA_ON_HOST = 1024 * MIB
_CUDA_ON_DEVICE = 512 * MIB
_BATCH_ROWS, _BATCH_VALUES = 1 << 16, 1 << 22
_NODE_BYTES, _TREE_BYTES = 55, 450
"""In XGBoost's JSON."""
_BIN_BYTES = 16
"""A bin of a histogram sums gradients and Hessians, in 64 bits each."""
_CPU_HISTOGRAMS, _GPU_HISTOGRAMS = 1 << 16, 1 << 12
"""The defaults of `max_cached_hist_node`."""
_SPARSE_COLUMN = 0.2
"""XGBoost's `sparse_threshold`: a column with fewer values also stores their row numbers."""


class Table(Record):
    """The size of a job's data, over all of its workers, after filters and splits."""

    rows: dict[str, int]
    """By data set."""
    features: int
    values: float
    """The mean number of features that a row has a value for."""
    sparse: bool = False
    """Whether the files' format leaves missing values out."""
    bins: int
    """Of all features together."""
    widest: int
    """The most bins that one feature has."""


class Workload(Record):
    """All that decides what a job needs, except for its number of workers."""

    table: Table
    rounds: int = 0
    """The rounds that are still to be grown."""
    model_bytes: int = 0
    """The JSON of the trees that exist: those of an input model, and of the rounds so far."""
    round_bytes: int | None = None
    """What a round adds to that, once it has been measured."""
    outputs: int = 1
    """Classes or quantiles."""
    vector_leaves: bool = False
    parallel_trees: int = 1
    leaves: int = 64
    """The most that a tree can have by `max_depth` and `max_leaves`."""
    leaf_rows: float = 1
    """The fewest rows for each leaf, by `min_child_weight` and `subsample`."""
    binned: bool = True
    """False for the tree methods that keep the raw values."""
    external_memory: bool = False
    sorts_scores: bool = False
    """Whether a metric, such as AUC, sorts all rows."""
    single_rank: bool = False
    """Whether one rank holds all rows, however many there are."""
    threads: int = 1
    """Of each rank."""
    gpus: int = 0
    """Of each worker."""

    @property
    def tree_leaves(self) -> float:
        """The leaves of a tree. Splits are uneven, so it nears the lower of its two bounds only gradually."""
        by_rows = max(1, self.table.rows.get("train", 0) / self.leaf_rows)
        return max(1, 1 / (1 / self.leaves + 1 / by_rows))

    @property
    def final_model_bytes(self) -> int:
        """The size of the finished model's JSON. Until a round has been measured, it is an upper bound."""
        tree = _TREE_BYTES + 2 * self.tree_leaves * _NODE_BYTES
        bound = tree * self.parallel_trees * self.outputs
        return self.model_bytes + int(self.rounds * (self.round_bytes or bound))


class Needs(Record):
    """A job's estimated peaks, in bytes."""

    memory: int
    """Of each worker."""
    gpu_memory: int = 0
    """Of each GPU."""
    scratch: int
    """Of each worker."""
    tracker_memory: int


def needs(workload: Workload, workers: int) -> Needs:
    """Estimates the peaks of a job on this many workers."""
    ranks_each = 1 if workload.single_rank else max(1, workload.gpus)
    ranks = 1 if workload.single_rank else workers * ranks_each
    table, model = workload.table, MODEL_COPIES * workload.final_model_bytes
    rows = sum(table.rows.values()) / ranks
    held = rows - table.rows.get("test", 0) / ranks  # Test rows are scored a batch at a time.
    trained = table.rows.get("train", 0) / ranks
    batch = min(min(rows, _BATCH_ROWS) * _spooled_row(table), 8 * _BATCH_VALUES)

    memory = _IDLE_RANK + _loading(workload, rows, batch) + model + (rows - held) * _scored_row(workload)
    gpu_memory, scratch = 0.0, rows * (_spooled_row(table) + 24)
    if workload.gpus:
        matrix = held * _ellpack_row(table)
        gpu_memory = _CUDA_ON_DEVICE + 4 * batch + _on_gpu(workload, held, trained) + model / MODEL_COPIES
        memory += _CUDA_ON_HOST + held * _scored_row(workload)
        if workload.external_memory:  # A GPU's pages are cached in host memory.
            memory += matrix
        else:
            gpu_memory += matrix
    else:
        matrix = _matrices(workload, held, trained)
        memory += held * _scored_row(workload) + _growing(workload, trained)
        if workload.external_memory:
            scratch = max(scratch, rows * (_spooled_row(table) + 4) + matrix)
        else:
            memory += matrix
    return Needs(
        memory=int(memory * ranks_each),
        gpu_memory=int(gpu_memory),
        scratch=int(scratch * ranks_each),
        tracker_memory=_IDLE_TRACKER + (model if "train" in table.rows else 0),
    )


def figure(size: float) -> str:
    """A Kubernetes quantity of at least `size` bytes, rounded up to two digits, such as `900Mi` or `12Gi`."""
    unit, name = (1 << 30, "Gi") if size > 9900 * MIB else (MIB, "Mi")
    count = max(1, math.ceil(size / unit))
    step = 10 ** max(0, len(str(count)) - 2)
    return f"{math.ceil(count / step) * step}{name}"


def _spooled_row(table: Table) -> float:
    """The bytes of a row's features, as they are parsed."""
    return 4 + 8 * table.values if table.sparse else 4 * table.features


def _loading(workload: Workload, rows: float, batch: float) -> float:
    """What the parsers and the batches in flight take. The allocators keep much of it afterwards."""
    parsers = min(40 * MIB, 4 * rows * _spooled_row(workload.table))
    return parsers + batch * (2 + min(workload.threads, 8))


def _scored_row(workload: Workload) -> float:
    """The bytes of a row's label and scores, with what its metrics add."""
    return 4 + workload.outputs * 8 + workload.sorts_scores * 24


def _matrices(workload: Workload, held: float, trained: float) -> float:
    """XGBoost's matrices on a CPU: each value's bin by row and, for training rows, again by column."""
    table = workload.table
    width = 1 if table.widest <= 1 << 8 else 2 if table.widest <= 1 << 16 else 4
    if table.values == table.features:
        by_row = by_column = float(width * table.features)
    else:
        thin = table.values < _SPARSE_COLUMN * table.features
        by_row = 4 * table.values
        by_column = (width + 8) * table.values if thin else (width + 1 / 8) * table.features
    raw = 0 if workload.binned else held * (8 + 24 * table.values)
    return held * (8 + by_row) + trained * by_column + raw


def _growing(workload: Workload, trained: float) -> float:
    """What growing trees takes on a CPU: gradients, the rows of each node, histograms and the sketch."""
    if not trained:
        return 0
    histograms = min(workload.tree_leaves, _CPU_HISTOGRAMS) + 2 * (workload.threads - 1)
    return trained * (24 + 8 * workload.outputs) + histograms * _histogram(workload)


def _histogram(workload: Workload) -> float:
    """The bytes of one node's histogram."""
    return _BIN_BYTES * workload.table.bins * (workload.outputs if workload.vector_leaves else 1)


def _ellpack_row(table: Table) -> float:
    """The bytes of a row in a GPU's matrix: the fewest bits that number the bins, for the longest row."""
    if not table.sparse:
        return table.features * math.ceil(math.log2(table.widest + 1)) / 8
    longest = min(table.features, 2 * table.values)
    return longest * math.ceil(math.log2(table.bins + 1)) / 8


def _on_gpu(workload: Workload, held: float, trained: float) -> float:
    """A GPU's working memory: scores, gradients as floats and as integers, nodes' rows, and histograms."""
    histograms = min(workload.tree_leaves, _GPU_HISTOGRAMS) if trained else 0
    for_rows = held * _scored_row(workload) + trained * (32 + 8 * workload.outputs)
    return for_rows + histograms * _histogram(workload)
