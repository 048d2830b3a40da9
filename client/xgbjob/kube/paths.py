"""The API server's URL paths for the resources that the client uses."""

from urllib.parse import quote

from xgbjob_api.job import GROUP, PLURAL, VERSION
from xgbjob_api.run import RUN_PLURAL


def jobs(namespace: str, name: str | None = None) -> str:
    return _path(f"/apis/{GROUP}/{VERSION}", namespace, PLURAL, name)


def pods(namespace: str, name: str | None = None) -> str:
    return _path("/api/v1", namespace, "pods", name)


def runs(namespace: str) -> str:
    return _path(f"/apis/{GROUP}/{VERSION}", namespace, RUN_PLURAL, None)


def config_maps(namespace: str, name: str | None = None) -> str:
    return _path("/api/v1", namespace, "configmaps", name)


def secrets(namespace: str) -> str:
    return _path("/api/v1", namespace, "secrets", None)


def _path(group: str, namespace: str, plural: str, name: str | None) -> str:
    collection = f"{group}/namespaces/{quote(namespace, safe='')}/{plural}"
    return collection if name is None else f"{collection}/{quote(name, safe='')}"
