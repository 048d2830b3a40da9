"""Divides a federated job's claims among its pods. Of a shared claim, a pod mounts only its own paths."""

import itertools
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.locations import CLAIM_MOUNTS, CLAIM_SCHEME, split_claim
from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_operator.kube import Body
from xgbjob_operator.resources import claims

_PATTERN = re.compile(r"[*?\[{]")


@dataclass(frozen=True)
class ClaimPath:
    """A location on a claim, as a pod uses it."""

    claim: str
    path: PurePosixPath
    writes: bool

    @cached_property
    def mounted(self) -> PurePosixPath:
        """The path to mount: for a glob, the folder before its first wildcard."""
        plain = itertools.takewhile(lambda part: self.writes or not _PATTERN.search(part), self.path.parts)
        return PurePosixPath(*plain)

    def __str__(self) -> str:
        return f"{CLAIM_SCHEME}{self.claim / self.path}"


def claim_paths(job: XGBoostJob, replica_id: ReplicaId) -> list[ClaimPath]:
    """Every location on a claim that this pod reads or writes."""
    assignment = Assignment.of(job, claims.home(job))
    if replica_id.role is Role.TRACKER:
        read, written = [], [f"{assignment.home}/{assignment.name}", job.spec.output or ""]
    else:
        read, written = (
            job.spec.of_worker(replica_id.index).inputs,
            [job.spec.worker_output(replica_id.index)],
        )
    return [
        ClaimPath(found[0], PurePosixPath(found[1].lstrip("/")), writes)
        for locations, writes in ((read, False), ([*map(assignment.fill_in, written)], True))
        for found in map(split_claim, locations)
        if found
    ]


def shared_claims(job: XGBoostJob, replica_id: ReplicaId) -> set[str]:
    """The pod's claims that another of the job's pods mounts too."""
    return {used.claim for used in claim_paths(job, replica_id) if claims.pods_mounting(job, used.claim) > 1}


def mounts(job: XGBoostJob, replica_id: ReplicaId) -> Body:
    """A pod template with the volumes and the mounts."""
    written: dict[tuple[str, str], bool] = {}
    for used in claim_paths(job, replica_id):
        part = "/".join(used.mounted.parts) if claims.pods_mounting(job, used.claim) > 1 else ""
        written[used.claim, part] = used.writes or written.get((used.claim, part), False)
    numbered = {claim: f"claim-{number}" for number, claim in enumerate(sorted({c for c, _ in written}))}
    volumes = [claims.volume(job, name, claim) for claim, name in numbered.items()]
    mounted = [
        {
            "name": numbered[claim],
            "mountPath": f"{CLAIM_MOUNTS}/{claim}/{part}".rstrip("/"),
            "readOnly": not writes,
        }
        | ({"subPath": part} if part else {})
        for (claim, part), writes in sorted(written.items())
    ]
    return {
        "spec": {"containers": [{"name": replica_id.role.value, "volumeMounts": mounted}], "volumes": volumes}
    }


def exposed_data(job: XGBoostJob) -> Failure | None:
    """Why one pod would see another party's data. Those that name one location mean to share it."""
    federated = job.spec.federated
    assert federated
    pods = {f"party {federated.names[i]}": ReplicaId(Role.WORKER, i, 0) for i in job.spec.internal_workers}
    used = {
        who: claim_paths(job, replica_id)
        for who, replica_id in (pods | {"the tracker": ReplicaId(Role.TRACKER, 0, 0)}).items()
    }
    for viewer, owner in itertools.permutations(used, 2):
        for own, theirs in itertools.product(used[viewer], used[owner]):
            within = own.claim == theirs.claim and theirs.mounted.is_relative_to(own.mounted)
            if within and not theirs.writes and theirs not in used[viewer]:
                return Failure(
                    reason=Reason.INVALID_SPEC,
                    message=f"to reach {own}, {viewer} would mount a folder that holds {theirs}, "
                    f"the data of {owner}: give each a folder of its own",
                )
    return None
