"""The API server's URL paths for the resources that the client uses."""

from urllib.parse import quote

from xgbjob_api.cronjob import CRON_PLURAL
from xgbjob_api.job import GROUP, PLURAL, VERSION
from xgbjob_api.run import RUN_PLURAL


def jobs(namespace: str | None, name: str | None = None) -> str:
    return _path(f"/apis/{GROUP}/{VERSION}", namespace, PLURAL, name)


def cron_jobs(namespace: str, name: str | None = None) -> str:
    return _path(f"/apis/{GROUP}/{VERSION}", namespace, CRON_PLURAL, name)


def pods(namespace: str, name: str | None = None) -> str:
    return _path("/api/v1", namespace, "pods", name)


def runs(namespace: str) -> str:
    return _path(f"/apis/{GROUP}/{VERSION}", namespace, RUN_PLURAL, None)


def config_maps(namespace: str, name: str | None = None) -> str:
    return _path("/api/v1", namespace, "configmaps", name)


def secrets(namespace: str) -> str:
    return _path("/api/v1", namespace, "secrets", None)


def claims(namespace: str | None, name: str | None = None) -> str:
    return _path("/api/v1", namespace, "persistentvolumeclaims", name)


def batch_jobs(namespace: str, name: str | None = None) -> str:
    return _path("/apis/batch/v1", namespace, "jobs", name)


def limit_ranges(namespace: str) -> str:
    return _path("/api/v1", namespace, "limitranges", None)


def quotas(namespace: str) -> str:
    return _path("/api/v1", namespace, "resourcequotas", None)


def _path(group: str, namespace: str | None, plural: str, name: str | None) -> str:
    """With no namespace, the path of the objects of all namespaces."""
    scope = "" if namespace is None else f"/namespaces/{quote(namespace, safe='')}"
    collection = f"{group}{scope}/{plural}"
    return collection if name is None else f"{collection}/{quote(name, safe='')}"
