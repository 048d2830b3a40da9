"""A Kubernetes API server on loopback that keeps its objects in memory. It does what the operator needs."""

import asyncio
import contextlib
import functools
import itertools
import json

from aiohttp import web
from aiohttp.test_utils import TestServer
from kubernetes.aio import client

from xgbjob_operator import kube
from xgbjob_operator.kube.client import Api

WIDGETS = kube.ResourceType("example.test/v1", "widgets")
_DISCOVERED = {
    kube.PODS: "Pod",
    kube.SERVICES: "Service",
    kube.NODES: "Node",
    kube.JOBS: "XGBoostJob",
    kube.CRON_JOBS: "XGBoostCronJob",
    WIDGETS: "Widget",
    # kopf starts no watch until it has found these two.
    kube.ResourceType("v1", "namespaces"): "Namespace",
    kube.ResourceType("apiextensions.k8s.io/v1", "customresourcedefinitions"): "CustomResourceDefinition",
}


def merged(base, patch):
    """A JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    base = base if isinstance(base, dict) else {}
    return {
        k: v
        for k, v in (base | {k: merged(base.get(k), v) for k, v in patch.items()}).items()
        if v is not None
    }


class ApiServer:
    def __init__(self):
        self.objects = {}
        """By plural and name. All are in one namespace."""
        self.writes = []
        """The method, the plural and the body or name of every write that succeeded."""
        self.refuse = lambda method, plural: None
        """Returns the code and message with which to refuse a request."""
        self.admit = lambda plural, body: None
        """Returns the code and message with which to refuse a new object."""
        self.mutate = lambda plural, body: body
        """Returns a new object as a webhook leaves it."""
        self.posts = []
        """The pod, path and body of every request to a pod."""
        self.report = {}
        """What every pod answers."""
        self.refuses_tokens = False
        self._events, self._versions = [], itertools.count(1)
        self._changed, self._closed = asyncio.Event(), False

    def close(self):
        """Ends the watches."""
        self._closed = True
        self._changed.set()

    def all(self, plural):
        return [body for (each, _), body in self.objects.items() if each == plural]

    def add(self, body):
        plural, number = kube.ResourceType.of(body).plural, next(self._versions)
        name = body["metadata"].get("name") or f"{body['metadata']['generateName']}{number}"
        defaults = {"metadata": {"name": name, "uid": f"uid-{number}", "generation": 1}}
        defaults["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
        defaults |= {"spec": {"clusterIP": "10.96.0.9"}} if plural == "services" else {}
        return self._store("ADDED", plural, merged(defaults, body))

    def change(self, plural, name, patch):
        return self._store("MODIFIED", plural, merged(self.objects[plural, name], patch))

    def remove(self, plural, name):
        body = self._store("DELETED", plural, self.objects[plural, name])
        del self.objects[plural, name]
        return body

    def delete(self, plural, name):
        """Answers a request to delete. Here nothing has a grace period or a finalizer."""
        return merged(self.remove(plural, name), _DELETING)

    def _store(self, event, plural, body):
        version = next(self._versions)
        body = merged(body, {"metadata": {"resourceVersion": str(version)}})
        self.objects[plural, body["metadata"]["name"]] = body
        self._events.append((version, plural, {"type": event, "object": body}))
        self._changed.set()
        self._changed = asyncio.Event()
        return body

    async def handle(self, request):
        parts = request.path.strip("/").split("/")
        length = 2 if parts[0] == "api" else 3
        api_version, rest = "/".join(parts[1:length]), parts[length:]
        if not rest:
            return web.json_response(_discovery(parts[0], api_version))
        plural, name, *more = [*(rest[2:] if rest[0] == "namespaces" else rest), None]
        body = json.loads(await request.text() or "{}")
        if more[:1] == ["proxy"]:
            self.posts.append((name.partition(":")[0], "/" + "/".join(more[1:-1]), body))
            return web.Response(status=401) if self.refuses_tokens else web.json_response(self.report)
        if refused := self.refuse(request.method, plural):
            return _error(*refused)
        if request.method == "POST":
            if refused := self.admit(plural, body):
                return _error(*refused)
            return web.json_response(body) if "dryRun" in request.query else self._create(plural, body)
        if name is None and request.query.get("watch"):
            return await self._watch(request, plural)
        if name is None:
            metadata = {"resourceVersion": str(next(self._versions))}
            return web.json_response({"metadata": metadata, "items": self.all(plural)})
        if (plural, name) not in self.objects:
            return _error(404, "not found")
        if request.method == "GET":
            return web.json_response(self.objects[plural, name])
        return self._write(request.method, plural, name, body, status="status" in more)

    def _create(self, plural, body):
        if (plural, body["metadata"].get("name")) in self.objects:
            return _error(409, "exists", "AlreadyExists")
        self.writes.append(("POST", plural, body))
        return web.json_response(self.add(self.mutate(plural, body)))

    def _write(self, method, plural, name, body, status):
        stored = self.objects[plural, name]
        version = body.get("metadata", body.get("preconditions", {})).get("resourceVersion")
        if version not in (None, stored["metadata"]["resourceVersion"]):
            return _error(409, "the object has been modified", "Conflict")
        self.writes.append((method, plural, name if method == "DELETE" else body))
        if method == "DELETE":
            return web.json_response(self.delete(plural, name))
        if method == "PATCH":
            return web.json_response(self.change(plural, name, body))
        return web.json_response(
            self._store("MODIFIED", plural, stored | {"status": body["status"]} if status else body)
        )

    async def _watch(self, request, plural):
        response, sent = web.StreamResponse(), int(request.query["resourceVersion"])
        await response.prepare(request)
        while not self._closed:
            changed = self._changed
            for version, each, event in list(self._events):
                if each == plural and version > sent:
                    sent = version
                    await response.write(json.dumps(event).encode() + b"\n")
            await changed.wait()
        return response


_DELETING = {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}


def _error(code, message, reason=""):
    return web.json_response({"reason": reason, "message": message}, status=code)


def _discovery(root, api_version):
    if api_version:
        shared = {"namespaced": True, "verbs": ["list", "watch", "patch"], "singularName": ""}
        served = [(each, kind) for each, kind in _DISCOVERED.items() if each.api_version == api_version]
        return {"resources": [{"name": each.plural, "kind": kind} | shared for each, kind in served]}
    if root == "api":
        return {"versions": ["v1"]}
    versions = {
        each.group: {"groupVersion": each.api_version, "version": each.version} for each in _DISCOVERED
    }
    return {"groups": [{"name": g, "versions": [v], "preferredVersion": v} for g, v in versions.items() if g]}


@contextlib.asynccontextmanager
async def serving():
    """An API server, and the operator's client for it."""
    server, app = ApiServer(), web.Application()
    app.router.add_route("*", "/{path:.*}", server.handle)
    async with TestServer(app, host="127.0.0.1") as listening:
        api = Api(client.Configuration(host=f"http://127.0.0.1:{listening.port}"), in_cluster=False)
        try:
            yield server, api
        finally:
            server.close()
            await api.close()


@contextlib.asynccontextmanager
async def running(*coroutines):
    """Runs the coroutines for the length of the block, which fails if one of them does."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in coroutines]
        yield
        for task in tasks:
            task.cancel()


async def until(condition):
    async with asyncio.timeout(60):
        while not (result := condition()):
            await asyncio.sleep(0.002)
    return result


def run_async(test):
    """Lets pytest run a coroutine function."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run
