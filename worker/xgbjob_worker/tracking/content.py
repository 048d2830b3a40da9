"""A job in MLflow's terms: parameters, tags and the names of metrics. No secret may get in."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from xgbjob_api import __version__
from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import Report
from xgbjob_worker.storage.files import public
from xgbjob_worker.storage.inputs import alternatives

UID = "xgbjob.uid"
_SECTIONS = {"data", "train", "tune", "evaluate"}
_LONGEST_NAME = 240
_LONGEST_VALUE = 6000
_SECRET_VARIABLE = re.compile("TOKEN|PASSWORD|SECRET|_KEY$")


def name(key: str) -> str:
    """A name that MLflow takes. `ndcg@5` becomes `ndcg_at_5`, as in MLflow's own XGBoost logging."""
    return re.sub(r"[^\w. -]", "_", key.replace("@", "_at_"))[:_LONGEST_NAME]


def texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Parameters or tags as MLflow stores them. Those that are None are left out."""
    return {
        name(key): (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]
        for key, value in values.items()
        if value is not None
    }


def params(job: Assignment) -> dict[str, str]:
    """What decides the result, by its path in the spec. XGBoost's parameters have their own names.

    MLflow lets no parameter change. So while a search may still choose others, they too go by their path.
    """
    written = job.spec.model_dump(mode="json", include=_SECTIONS, exclude_defaults=True)
    own = {} if job.spec.tune else written.get("train", {}).pop("params", {})
    return texts(dict(_flattened(written)) | own)


def identity(job: Assignment) -> dict[str, str]:
    """The tags that lead back to the job."""
    tags = {"xgbjob.name": job.name, "xgbjob.namespace": job.namespace, UID: job.uid}
    return texts(tags | {"xgbjob.task": job.spec.task, "xgbjob.version": __version__})


def ending(final: Report) -> dict[str, str]:
    """The tags that say how the job has ended."""
    failure, promotion = final.failure, final.promotion
    return texts(
        {
            "xgbjob.phase": final.stage.value,
            "xgbjob.reason": failure and failure.reason,
            "xgbjob.message": failure and failure.message,
            "xgbjob.output": final.output and public(final.output),
            "xgbjob.sha256": final.model and final.model.sha256,
            "xgbjob.verdict": promotion and promotion.verdict.value,
        }
    )


def without_secrets(text: str, environment: Mapping[str, str]) -> str:
    """An error's text, which may quote a request, without credentials and the signatures of URLs."""
    secrets = [value.strip() for key, value in environment.items() if _SECRET_VARIABLE.search(key)]
    login = ":".join(environment.get(f"MLFLOW_TRACKING_{part}", "") for part in ("USERNAME", "PASSWORD"))
    secrets.append(base64.b64encode(login.encode(errors="replace")).decode())
    spellings = {
        each for secret in secrets for each in (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1])
    }
    for secret in sorted(filter(None, spellings), key=len, reverse=True):
        text = text.replace(secret, "***")
    return re.sub(r"\?[\w%.-]+=[^\s'\"]*", "", text)


def _flattened(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, str) and re.search("https?://", value):
            yield prefix + key, ",".join(map(public, alternatives(value)))
        else:
            yield prefix + key, value
