# mypy: allow-untyped-calls
"""The operator's Kubernetes client. Every request to the API server goes through it, but for the watches.

It sends plain JSON through the client's raw call: the typed methods refuse valid pods, and cost three
times the CPU.
"""

import json
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Self
from urllib.parse import urlencode

import aiohttp
from kubernetes.aio import client, config

from xgbjob_operator import metrics
from xgbjob_operator.kube import LEASES, PODS, Body, ResourceType

TIMEOUT = 40
"""Longer than an admission webhook may take, so that its failure is heard."""
_PAGE = 250
_RESOURCE = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+)?/([a-z]+)")
_MANAGER = "xgbjob-operator"


class ApiError(Exception):
    """The API server refused a request. The code is 0 when it did not answer."""

    def __init__(self, code: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.code, self.reason, self.message = code, reason, message


class Api:
    """An asynchronous client for objects as JSON. Every failure is an ApiError."""

    def __init__(self, configuration: client.Configuration, *, in_cluster: bool) -> None:
        configuration.connection_pool_maxsize = 0  # Callers bound themselves, and the Lease never waits.
        # Otherwise aiohttp looks for a .netrc file in a thread, for every request.
        configuration.client_session_kwargs = {"trust_env": False}
        self.configuration, self.in_cluster = configuration, in_cluster
        self.answers = False
        """Whether the latest request was served."""
        self.may_write: Callable[[], bool] = lambda: True
        """Asked before every write but those to a Lease."""
        self._client = client.ApiClient(configuration)

    @classmethod
    async def connect(cls) -> Self:
        """A client with the pod's service account, or else with the current kubeconfig."""
        configuration = client.Configuration()
        in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ
        try:
            if in_cluster:
                config.load_incluster_config(configuration)
            else:
                await config.load_kube_config(client_configuration=configuration, persist_config=False)
        except config.ConfigException as error:
            raise ApiError(0, "NoConfiguration", f"no cluster is configured: {error}") from error
        return cls(configuration, in_cluster=in_cluster)

    async def close(self) -> None:
        await self._client.close()

    async def authorization(self) -> str | None:
        """The value of the Authorization header, with a token that is read again as it rotates."""
        return await self.configuration.get_api_key_with_prefix("BearerToken")

    async def serves(self, resource: ResourceType) -> bool:
        """Whether the API server knows this type, which must be in a named group."""
        groups = (await self._call("GET", "/apis"))["groups"]
        if not any(resource.api_version == each["groupVersion"] for g in groups for each in g["versions"]):
            return False
        resources = (await self._call("GET", f"/apis/{resource.api_version}"))["resources"]
        return any(each["name"] == resource.plural for each in resources)

    async def get(self, resource: ResourceType, namespace: str | None, name: str) -> Body | None:
        """The object, or None if there is none."""
        return await self._unless_missing("GET", resource.path(namespace, name))

    async def pages(
        self,
        resource: ResourceType,
        namespace: str | None,
        selector: str | None,
        size: int = _PAGE,
        fields: str = "",
    ) -> AsyncIterator[Body]:
        """Lists objects a page at a time, so that no listing is in memory whole."""
        query = {"limit": str(size), "labelSelector": selector or "", "fieldSelector": fields, "continue": ""}
        while True:
            page = await self._call("GET", f"{resource.path(namespace)}?{urlencode(query)}")
            yield page
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    async def create(self, body: Body, *, dry_run: bool = False) -> Body:
        """Creates an object. A misspelt field, as in a user's template, is refused rather than dropped."""
        path = ResourceType.of(body).path(body["metadata"]["namespace"])
        return await self._call("POST", f"{path}?fieldValidation=Strict{'&dryRun=All' * dry_run}", body)

    async def apply(self, body: Body) -> Body:
        """Creates or updates an object by server-side apply."""
        path = f"{_own_path(body)}?fieldManager={_MANAGER}&force=true"
        return await self._call("PATCH", path, body, "application/apply-patch+yaml")

    async def update(self, body: Body, subresource: str = "") -> Body:
        """Replaces an object. Fails with 409 unless the body's resource version is the current one."""
        return await self._call("PUT", f"{_own_path(body)}/{subresource}".rstrip("/"), body)

    async def patch(
        self, resource: ResourceType, namespace: str | None, name: str, changes: Body, subresource: str = ""
    ) -> Body | None:
        """Applies a JSON merge patch. Returns None if the object is gone."""
        path = f"{resource.path(namespace, name)}/{subresource}".rstrip("/")
        return await self._unless_missing("PATCH", path, changes, "application/merge-patch+json")

    async def delete(
        self,
        resource: ResourceType,
        namespace: str | None,
        name: str,
        uid: str | None = None,
        version: str | None = None,
    ) -> Body | None:
        """Deletes an object, if it has that UID and resource version. Returns None if it is gone."""
        options = {
            "propagationPolicy": "Background",
            "preconditions": {"uid": uid, "resourceVersion": version},
        }
        return await self._unless_missing("DELETE", resource.path(namespace, name), options)

    async def post_to_pod(
        self, namespace: str, pod: str, path: str, body: Body, headers: Mapping[str, str]
    ) -> tuple[int, bytes]:
        """Posts through the pod proxy, and returns the status and the answer. `pod` is NAME:PORT."""
        return await self._send("POST", f"{PODS.path(namespace, pod)}/proxy{path}", body, headers, 300)

    async def _unless_missing(self, method: str, path: str, *content: Any) -> Body | None:
        try:
            return await self._call(method, path, *content)
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    async def _call(
        self, method: str, path: str, body: Body | None = None, content_type: str = "application/json"
    ) -> Body:
        if method != "GET" and not path.startswith(f"/apis/{LEASES.api_version}/") and not self.may_write():
            raise ApiError(0, "NotLeader", "this replica does not hold the Lease")
        code = 0
        try:
            code, data = await self._send(method, path, body, {"Content-Type": content_type}, TIMEOUT)
        except ApiError:
            self._count(method, path, code)
            raise
        self._count(method, path, code)
        if code >= 400:
            raise _error(code, data)
        answer: Body = json.loads(data)
        return answer

    def _count(self, method: str, path: str, code: int) -> None:
        resource = _RESOURCE.match(path)
        self.answers = code not in (0, 401, 503)
        metrics.API_REQUESTS.labels(method, resource[1] if resource else "", str(code)).inc()
        if code in (0, 401, 429) or code >= 500:
            metrics.API_ERRORS.inc()

    async def _send(
        self, method: str, path: str, body: Body | None, headers: Mapping[str, str], seconds: float
    ) -> tuple[int, bytes]:
        headers = {"Accept": "application/json", "Accept-Encoding": "identity", **headers}
        headers["User-Agent"] = _MANAGER
        if authorization := await self.authorization():
            headers["Authorization"] = authorization
        limit = aiohttp.ClientTimeout(total=seconds, sock_connect=5)
        try:
            response = await self._client.call_api(
                method, f"{self.configuration.host}{path}", headers, body, _request_timeout=limit
            )
            return response.status, await response.read()
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or type(error).__name__
            raise ApiError(0, "NoAnswer", f"the API server does not answer: {cause}") from error


def _own_path(body: Body) -> str:
    return ResourceType.of(body).path(body["metadata"]["namespace"], body["metadata"]["name"])


def _error(code: int, data: bytes) -> ApiError:
    try:
        status = json.loads(data)
    except ValueError:  # The answer of a proxy, or for a path that nothing serves.
        status = {"message": data.decode(errors="replace").strip()}
    return ApiError(code, status.get("reason", ""), status.get("message", f"HTTP {code}"))
