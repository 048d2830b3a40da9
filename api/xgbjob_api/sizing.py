"""Estimates the memory and the disk that a job needs, from its rows, columns and parameters.

`needs` is a pure function. It serves `xgbjob validate --estimate`, and the figure that a job gives when it
has run out. The terms follow XGBoost's data structures, and `benchmarks/estimate.py` holds them against
measured peaks. Those for GPUs come from XGBoost's source alone, and have not been measured.
"""

import bisect
import math

from xgbjob_api.base import Record
from xgbjob_api.ledger import Floor

MIB = 1 << 20
HEADROOM = 1.25
"""What to ask for, relative to the estimated peak."""
SHRINK_HEADROOM = 1.1
"""What a job must have in order to shrink. It is less, so that asking for `HEADROOM` is enough."""
MODEL_COPIES = 4
"""Finishing, checkpointing and resuming add at most this many times the model's size."""
TRACKER_MODEL_COPIES = 2
"""The same for the tracker, which never loads the model."""
FILE_SHARE = 0.75
"""The size of a model's file, relative to its JSON."""
RECORDER = 128 * MIB
"""What MLflow's client adds to a tracker."""

_MOST_WORKERS = 1024
_IDLE_RANK = 98 * MIB
_IDLE_TRACKER = 76 * MIB
_CUDA_ON_HOST = 1024 * MIB
_CUDA_ON_DEVICE = 512 * MIB
_BATCH_ROWS, _BATCH_VALUES = 1 << 16, 1 << 22
_STORED_MARGIN_BYTES = 4.25
"""A float32, and its share of the row numbers."""
_READ_WHOLE = 24 * MIB
"""The most that an input takes on scratch disk if it is so small that every rank reads all of it."""
_NODE_BYTES, _TREE_BYTES = 55, 450
"""In XGBoost's JSON."""
_FULL_DEPTH, _BRANCHING, _DEEPEST = 6, 1.75, 64
"""Below that depth some nodes have too few rows to split, so a level has less than twice the nodes."""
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
    parser_bytes: int = 0
    """What a thread holds while it parses the files."""

    @property
    def thin(self) -> bool:
        """Whether most of its columns have values in few rows."""
        return self.values < _SPARSE_COLUMN * self.features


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
    max_depth: int = 6
    max_leaves: int = 0
    """For both, 0 sets no limit, as in XGBoost."""
    leaf_rows: float = 1
    """The fewest rows for each leaf, by `min_child_weight` and `subsample`."""
    binned: bool = True
    """False for the tree methods that keep the raw values."""
    external_memory: bool = False
    sorts_scores: bool = False
    """Whether a metric, such as AUC, sorts all rows."""
    single_rank: bool = False
    """Whether one rank holds all rows, however many there are."""
    folds: int = 0
    folds_apart: bool = False
    """Whether each fold has a matrix of its own."""
    binnings: int = 1
    """How many values of `max_bin` its trials have. Each has its matrices."""
    compared_rows: int = 0
    """The rows that may be read again for a champion, whose model is taken to be as large as the job's."""
    tracked: bool = False
    """Whether the tracker runs MLflow's client."""
    threads: int = 1
    """Of each rank."""
    gpus: int = 0
    """Of each worker."""

    @property
    def tree_leaves(self) -> float:
        """About how many leaves a tree has, within the bounds that its parameters and the rows set."""
        depth = min(self.max_depth or _DEEPEST, _DEEPEST)
        by_depth = 2 ** min(depth, _FULL_DEPTH) * _BRANCHING ** max(0, depth - _FULL_DEPTH)
        if self.table.thin:  # A split sends nearly all rows one way.
            by_depth = min(by_depth, 2 + depth**2 / 2)
        by_rows = max(1, self.table.rows.get("train", 0) / self.leaf_rows)
        return max(1, min(1 / (1 / by_depth + 1 / by_rows), self.max_leaves or math.inf))

    @property
    def final_model_bytes(self) -> int:
        """The size of the finished model's JSON. Until a round is measured, no tree is taken to be pruned."""
        tree = _TREE_BYTES + 2 * self.tree_leaves * _NODE_BYTES
        bound = tree * self.parallel_trees * self.outputs
        return self.model_bytes + int(self.rounds * (self.round_bytes or bound))

    @property
    def matrices(self) -> int:
        """How many times it holds its rows as bins."""
        return self.binnings * (1 + self.folds * self.folds_apart)

    @property
    def claim_bytes(self) -> int:
        """The volume on which checkpoints and results leave twice the room that the margins take.

        The trees are on it three times: in the checkpoints, the model file and the MLflow folder.
        """
        rows = self.table.rows.get("train", 0) + self.table.rows.get("validation", 0)
        return int(2 * rows * self.outputs * _STORED_MARGIN_BYTES) + 3 * self.final_model_bytes


class Needs(Record):
    """A job's estimated peaks, in bytes."""

    memory: int
    """Of each worker."""
    gpu_memory: int = 0
    """Of each GPU."""
    scratch: int
    """Of each worker."""
    tracker_memory: int


class Room(Record):
    """What a worker has of each of its `Needs`, in bytes. 0 stands for unknown."""

    memory: int = 0
    gpu_memory: int = 0
    scratch: int = 0


def fewest_workers(workload: Workload, room: Room) -> Floor | None:
    """The fewest workers on which a job is estimated to fit, unless one will do."""

    def lack(workers: int) -> str | None:
        peaks = needs(workload, workers)
        for name, has in room:
            if 0 < has < (needed := SHRINK_HEADROOM * getattr(peaks, name)):
                what = f"{figure(needed)} of {name.replace('gpu_', 'GPU ')}"
                how_many = workers if workers < _MOST_WORKERS else "any number"
                return f"on {how_many} of them, each would need an estimated {what}"
        return None

    too_few = bisect.bisect_left(range(1, _MOST_WORKERS + 1), True, key=lambda workers: not lack(workers))
    cause = too_few and lack(too_few)
    return Floor(workers=too_few + 1, cause=cause) if cause else None


def needs(workload: Workload, workers: int) -> Needs:
    """Estimates the peaks of a job on this many workers: the most of loading, building and working."""
    ranks_each = 1 if workload.single_rank else max(1, workload.gpus)
    ranks = 1 if workload.single_rank else workers * ranks_each
    table, model_file = workload.table, int(FILE_SHARE * workload.final_model_bytes)
    rows = sum(table.rows.values()) / ranks
    held = rows - table.rows.get("test", 0) / ranks  # Test rows are scored a batch at a time.
    trained = table.rows.get("train", 0) / ranks
    batch, batches = _batches(workload, ranks)

    loading = loading_bytes(workload, ranks)
    fold_files = 2 * workload.folds * model_file  # Those of the running trial, and of the best.
    working = MODEL_COPIES * model_file + fold_files + rows * _scored_row(workload)
    boosters = max(1, workload.folds)
    spooled = sum(table.rows.values()) * (_spooled_row(table) + 12)
    idle, gpu_memory, scratch = _IDLE_RANK, 0.0, max(spooled / ranks, min(spooled, _READ_WHOLE))
    journal = TRACKER_MODEL_COPIES * model_file + fold_files
    if workload.compared_rows:
        working += loading + MODEL_COPIES * model_file
        scratch += scratch * workload.compared_rows / sum(table.rows.values())
        journal += TRACKER_MODEL_COPIES * model_file
    if workload.gpus:
        matrix = held * _ellpack_row(table) * workload.matrices
        gpu_memory = _CUDA_ON_DEVICE + 4 * batch + boosters * (_on_gpu(workload, held, trained) + model_file)
        idle, building = idle + _CUDA_ON_HOST, batches
        if workload.external_memory:  # A GPU's pages are cached in host memory.
            building, working = building + matrix, working + matrix
        else:
            gpu_memory += matrix
    else:
        matrix = _matrices(workload, held, trained) * workload.matrices
        building = batches + _sketch(table, trained)
        resting = (boosters - 1) * trained * (4 + 20 * workload.outputs)  # Gradients and margins.
        working += _growing(workload, trained) + resting
        if workload.external_memory:
            scratch, working = scratch + matrix, working + batches
        else:
            building, working = max(building, batches + matrix), working + matrix
    memory = idle + max(loading, building, working)
    return Needs(
        memory=int(memory * ranks_each),
        gpu_memory=int(gpu_memory),
        scratch=int(scratch * ranks_each),
        tracker_memory=_IDLE_TRACKER
        + RECORDER * workload.tracked
        + (journal if "train" in table.rows else 0),
    )


def loading_bytes(workload: Workload, ranks: int) -> float:
    """Estimates the memory that one of so many ranks takes to read its rows onto scratch disk."""
    return workload.table.parser_bytes * workload.threads + _batches(workload, ranks)[1]


def _batches(workload: Workload, ranks: int) -> tuple[float, float]:
    """The bytes of one batch, and of all those that a rank has in memory at once."""
    rows = sum(workload.table.rows.values()) / ranks
    batch = min(min(rows, _BATCH_ROWS) * _spooled_row(workload.table), 8 * _BATCH_VALUES)
    return batch, batch * (2 + min(workload.threads, 8))


def figure(size: float) -> str:
    """A Kubernetes quantity of at least `size` bytes, rounded up to two digits, such as `900Mi` or `12Gi`."""
    unit, name = (1 << 30, "Gi") if size > 9900 * MIB else (MIB, "Mi")
    count = max(1, math.ceil(size / unit))
    step = 10 ** max(0, len(str(count)) - 2)
    return f"{math.ceil(count / step) * step}{name}"


def _spooled_row(table: Table) -> float:
    """The bytes of a row's features, as they are parsed."""
    return 4 + 8 * table.values if table.sparse else 4 * table.features


def _sketch(table: Table, trained: float) -> float:
    """The quantile sketch: for each feature, summaries at several levels and a queue, of 16-byte entries."""
    values, bins = trained * table.values / max(1, table.features), table.bins / max(1, table.features)
    levels = 1
    while (1 << levels) * levels * 2 * bins < values:
        levels += 1
    return table.features * min(values, levels * 2 * bins) * 16 * (levels + 4)


def _scored_row(workload: Workload) -> float:
    """The bytes of a row's label and scores, with what its metrics add."""
    return 4 + workload.outputs * 8 + workload.sorts_scores * 20


def _matrices(workload: Workload, held: float, trained: float) -> float:
    """XGBoost's matrices on a CPU: each value's bin by row and, for training rows, again by column."""
    table = workload.table
    width = 1 if table.widest <= 1 << 8 else 2 if table.widest <= 1 << 16 else 4
    if table.values == table.features:
        by_row = by_column = float(width * table.features)
    else:
        by_row = 4 * table.values
        by_column = (width + 8) * table.values if table.thin else (width + 1 / 8) * table.features
    raw = 0 if workload.binned else held * (8 + 20 * table.values)
    return held * (8 + by_row) + trained * by_column + raw


def _growing(workload: Workload, trained: float) -> float:
    """What growing trees takes on a CPU: gradients, the rows of each node, margins, and the histograms."""
    if not trained:
        return 0
    cached = 1.5 * min(workload.tree_leaves, _CPU_HISTOGRAMS)  # The cache is copied as it grows.
    histograms = cached + 2 * (workload.threads - 1)
    margins = 16 * workload.outputs if workload.binned else 0  # Up to four copies at once.
    return trained * (24 + 8 * workload.outputs + margins) + histograms * _histogram(workload)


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
