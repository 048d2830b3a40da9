"""Finds the classes of a job's kind by its name.

So the core imports no folder of `kinds/`, and a process imports only the one that it runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xgbjob_api.spec import JobSpec

if TYPE_CHECKING:
    from xgbjob_worker.rank.plugin import RankPlugin
    from xgbjob_worker.rank.task import Task
    from xgbjob_worker.tracker.tracker import Tracker

WITH_OWN_TRACKER = ("script", "function", "federated")
"""The kinds whose folder has a `tracker.py`. The others use `Tracker` as it is."""


def task_class(spec: JobSpec) -> "type[Task]":
    """Imports the class that does this job's work in a rank, such as `train.task.TrainTask`."""
    names = ("trials_task", "TrialsTask") if spec.has_trials else ("task", f"{spec.task.title()}Task")
    found: type[Task] = _import(spec.task, *names)
    return found


def tracker_class(spec: JobSpec) -> "type[Tracker]":
    """Imports the class of this job's tracker, such as `script.tracker.ScriptTracker`."""
    from xgbjob_worker.tracker.tracker import Tracker

    kind = next((kind for kind in WITH_OWN_TRACKER if getattr(spec, kind)), None)
    return _import(kind, "tracker", f"{kind.title()}Tracker") if kind else Tracker


def party_class() -> "type[RankPlugin]":
    """Imports the plugin that makes a rank a party to a federated job."""
    found: type[RankPlugin] = _import("federated", "party", "PartyPlugin")
    return found


def _import(kind: str, module: str, name: str) -> Any:
    return getattr(import_module(f"xgbjob_worker.kinds.{kind}.{module}"), name)
