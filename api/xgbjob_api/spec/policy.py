"""How a job protects its progress, and when it gives up."""

from typing import Literal

from pydantic import Field

from xgbjob_api.base import Section, at_most_one
from xgbjob_api.locations import Location
from xgbjob_api.quantity import Quantity

_ONE_PLACE = "set only one of claimName, uri, and size or storageClassName"


class Checkpoint(Section):
    """Where checkpoints go, and how often. With no place given, the operator makes a claim."""

    claim_name: str | None = Field(None, min_length=1, max_length=253)
    """A PersistentVolumeClaim of your own. The operator never deletes it."""
    size: Quantity | None = None
    """The size of the claim that the operator makes. Default: 1Gi."""
    storage_class_name: str | None = None
    """The storage class of the claim that the operator makes. Default: the cluster's."""
    uri: Location | None = None
    """A folder in an object store, used in place of a claim. It takes the placeholders of `output`."""
    every_seconds: int = Field(30, ge=1)
    """The time between checkpoints."""
    every_rounds: int | None = Field(None, ge=1)
    """Also writes a checkpoint whenever the round is a multiple of this."""
    keep: int = Field(2, ge=1)
    """Full checkpoints to keep, each with the increments that follow it."""
    reclaim_policy: Literal["Retain", "Delete"] | None = None
    """Whether a claim that the operator made outlives the job. By default it does if the output is to go on
    it, unless the job leaves neither results nor a checkpoint there."""

    rules = (
        at_most_one("claim_name", "uri", "size", message=_ONE_PLACE),
        at_most_one("claim_name", "uri", "storage_class_name", message=_ONE_PLACE),
    )


class RunPolicy(Section):
    """Retries, deadlines and clean-up. These can be changed while the job runs."""

    backoff_limit: int = Field(6, ge=0)
    """Crashes to recover from before the job fails. Evictions, preemptions and lost nodes do not count."""
    active_deadline_seconds: int | None = Field(None, ge=1)
    """Fails the job this long after it starts. Resuming or retrying it restarts the clock."""
    ttl_seconds_after_finished: int | None = Field(None, ge=0)
    """Deletes the job this long after it finishes."""
    suspend: bool = False
    """Writes a checkpoint and gives every pod back, until it is set to false again."""
    retry: int | None = Field(None, ge=1)
    """Raise it, from none to 1 and so on, and a failed job goes on from its checkpoint. The same edit may
    change `resources`, `scheduling` and the templates."""
    clean_pod_policy: Literal["Running", "All", "None"] = "Running"
    """Pods to delete when the job ends. `Running` keeps those that have exited, for their logs."""
    stall_timeout_seconds: int | None = Field(None, ge=1)
    """How long a pod may be silent, or all ranks idle, before the pod at fault is replaced. Default: 60.
    Only when this is set must a script also print something that often."""
    startup_timeout_seconds: int = Field(300, ge=1)
    """How long the scheduled workers of a job that is starting wait for the others, before it gives them
    back and tries later. The wait for a ResourceQuota is 60 s at most, unless the job can shrink."""
    shrink_after_seconds: int | None = Field(None, ge=0)
    """With `minWorkers`, how long the other workers stand idle while a replacement has no node or quota,
    before they go on without it. Default: 10."""

    @property
    def stall_timeout(self) -> int:
        return self.stall_timeout_seconds or 60

    @property
    def shrink_after(self) -> int:
        """The default outlasts the scheduler's longest back-off, so a pod for which there is room has it."""
        return 10 if self.shrink_after_seconds is None else self.shrink_after_seconds
