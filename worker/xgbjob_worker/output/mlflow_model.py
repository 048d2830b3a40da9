"""The MLflow model folder of a train job's output. It is written without MLflow, and holds no pickle.

Nothing in it tells of the job or of the time, so one model always gives the same bytes.
"""

import hashlib
import json
from typing import Any

from xgbjob_api import __version__
from xgbjob_worker.output.code_archive import archive_of
from xgbjob_worker.output.model_file import MODEL
from xgbjob_worker.output.published import MLFLOW, SCHEMA
from xgbjob_worker.protocol import Signature

LOADER = "xgbjob_worker.serving.pyfunc"
PYTHON = "3.12"
PINS = {
    "mlflow": "3.19.0",
    "numpy": "2.6.0",
    "pandas": "3.1.2",
    "pyarrow": "26.0.1",  # MLflow allows no later one.
    "pydantic": "2.14.4",
    "scipy": "1.18.1",
}
"""What the loader needs beside XGBoost, as tests/requirements/mlflow.txt has it for the test of a server."""

_NAMES = ("MLmodel", "code.zip", "conda.yaml", "python_env.yaml", "requirements.txt", MODEL, SCHEMA)
FILES = tuple(f"{MLFLOW}/{name}" for name in _NAMES)
"""Its files in the output. With its model and schema where an output has them, it reads as one."""


def files(model: bytes, schema: bytes, signature: Signature, xgboost: str | None) -> dict[str, bytes]:
    """The content of `FILES`. `xgboost` is the release that trained the model, which is not copied."""
    code = archive_of(LOADER)
    requirements = [f"{name}=={version}" for name, version in PINS.items()]
    requirements.append(f"xgboost=={xgboost}" if xgboost else "xgboost")
    # MLflow casts a column to its type before the model sees it. `string` would make a null "None", and
    # `double` and `datetime` refuse a marker for a missing value. Only `any` leaves every value alone.
    inputs = [{"type": "any", "name": name, "required": True} for name in signature.inputs]
    outputs = [{"type": kind, "name": name, "required": True} for name, kind in signature.outputs.items()]
    flavor = {
        "loader_module": code.module,
        "code": "code.zip",
        "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
        "python_version": PYTHON,
    }
    description = {
        "flavors": {"python_function": flavor},
        "signature": {"inputs": json.dumps(inputs), "outputs": json.dumps(outputs), "params": None},
        "mlflow_version": PINS["mlflow"],
        "model_uuid": _uuid(model, schema),
        "utc_time_created": "1970-01-01 00:00:00.000000",
        "metadata": {"xgbjob": __version__},
    }
    conda = [f"python={PYTHON}", "pip", {"pip": requirements}]
    contents = (
        _yaml(description),
        code.content,
        _yaml({"name": "mlflow-env", "channels": ["conda-forge"], "dependencies": conda}),
        _yaml({"python": PYTHON, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}),
        "".join(f"{line}\n" for line in requirements).encode(),
        model,
        schema,
    )
    return dict(zip(FILES, contents, strict=True))


def _uuid(model: bytes, schema: bytes) -> str:
    hashed = hashlib.sha256(model)
    hashed.update(schema)
    return hashed.hexdigest()[:32]


def _yaml(document: Any) -> bytes:
    """JSON is YAML too."""
    return json.dumps(document, indent=2).encode() + b"\n"
