"""The kinds of job, one folder each, named as its field in the spec.

Entry points look a kind up here and pass its classes down, so the core imports no kind, and a process imports
only the one that it runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from xgbjob_api.spec import JobSpec

if TYPE_CHECKING:
    from xgbjob_worker.rank.task import Task


def task_class(spec: JobSpec) -> "type[Task]":
    """Imports the class that does this job's work in a rank: `kinds.train.task.Train`, for example."""
    found: type[Task] = getattr(import_module(f"{__name__}.{spec.task}.task"), spec.task.title())
    return found
