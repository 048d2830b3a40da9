"""The Kubernetes client, and what any controller needs: stores, an informer, a work queue and a Lease.

This file names the types of resource. The rest of the package works with any of them.
"""

from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

from xgbjob_api.cronjob import CRON_PLURAL
from xgbjob_api.job import GROUP, PLURAL, VERSION
from xgbjob_api.run import RUN_PLURAL

Body = dict[str, Any]
"""A Kubernetes object, or a part of one, as JSON."""


@dataclass(frozen=True)
class ResourceType:
    """A type of object that the API server serves, such as `v1` `pods`."""

    api_version: str
    plural: str

    @classmethod
    def of(cls, body: Body) -> Self:
        singular = body["kind"].lower()
        return cls(body["apiVersion"], f"{singular[:-1]}ies" if singular.endswith("y") else f"{singular}s")

    @property
    def group(self) -> str:
        """The API group, which is empty for core types."""
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    def path(self, namespace: str | None, name: str | None = None) -> str:
        """The URL path of one object, or without a name of the collection."""
        root = "/apis" if self.group else "/api"
        scope = f"/namespaces/{namespace}" if namespace else ""
        item = "" if name is None else f"/{quote(name, safe=':')}"
        return f"{root}/{self.api_version}{scope}/{self.plural}{item}"


JOBS = ResourceType(f"{GROUP}/{VERSION}", PLURAL)
CRON_JOBS = ResourceType(f"{GROUP}/{VERSION}", CRON_PLURAL)
RUNS = ResourceType(f"{GROUP}/{VERSION}", RUN_PLURAL)
EVENTS = ResourceType("v1", "events")
NODES = ResourceType("v1", "nodes")
PODS = ResourceType("v1", "pods")
SERVICES = ResourceType("v1", "services")
CLAIMS = ResourceType("v1", "persistentvolumeclaims")
LIMIT_RANGES = ResourceType("v1", "limitranges")
QUOTAS = ResourceType("v1", "resourcequotas")
LEASES = ResourceType("coordination.k8s.io/v1", "leases")
