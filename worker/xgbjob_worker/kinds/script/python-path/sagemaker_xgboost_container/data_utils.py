"""`get_dmatrix`. The agent parses the files, so the script's image needs nothing that XGBoost does not."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import xgboost
from scipy import sparse

from xgbjob_script import agent

CSV, LIBSVM, PARQUET, RECORDIO_PROTOBUF = "csv", "libsvm", "parquet", "recordio-protobuf"

_libsvm: weakref.WeakSet[xgboost.DMatrix] = weakref.WeakSet()


def get_content_type(content_type: str | None) -> str:
    """The format that a name or a MIME type such as `text/csv; label_size=1` stands for."""
    name = (content_type or LIBSVM).lower().partition(";")[0].strip().rpartition("/")[2]
    for known in (CSV, LIBSVM, PARQUET, RECORDIO_PROTOBUF):
        if name in (known, f"x-{known}"):
            return known
    raise ValueError(f"{content_type!r} is not a content type: use csv, libsvm, parquet or recordio-protobuf")


def get_dmatrix(
    data_path: Any, content_type: str | None, csv_weights: int = 0, is_pipe: bool = False
) -> xgboost.DMatrix | None:
    """The rows of a file, a folder or a list of those. None if there are none."""
    kind = get_content_type(content_type)
    if is_pipe:
        raise ValueError("Channels are files here, not pipes: leave is_pipe out")
    places = data_path if isinstance(data_path, list) else [data_path]
    files = [file for place in places if place for file in _files(Path(place).absolute())]
    if not files:
        return None
    with tempfile.TemporaryDirectory(dir=agent.rpc_folder()) as shared:
        Path(shared).chmod(0o775)
        paths = [str(_within_reach(file, Path(shared, f"{n}-{file.name}"))) for n, file in enumerate(files)]
        weighted = kind == CSV and int(csv_weights) == 1
        written = agent.ask("matrix", paths=paths, format=kind.partition("-")[0], weighted=weighted)
    blocks = [_take(Path(path)) for path in written]
    matrix = _matrix(blocks) if blocks else None
    if matrix and kind == LIBSVM:
        _libsvm.add(matrix)
    return matrix


def widest() -> int:
    """The most columns that any matrix from a libsvm file has."""
    return max((matrix.num_col() for matrix in _libsvm), default=0)


def widen(columns: int) -> None:
    """Pads the matrices from libsvm files to so many columns, since XGBoost needs all hosts to agree.

    A libsvm file ends at the last feature that it happens to use.
    """
    for matrix in _libsvm:
        if matrix.num_col() < columns:
            features = matrix.get_data()
            features.resize(matrix.num_row(), columns)
            wide = xgboost.DMatrix(features)
            for field in ("label", "weight", "base_margin"):
                if len(values := matrix.get_float_info(field)):
                    wide.set_float_info(field, values)
            if len(groups := matrix.get_group()):
                wide.set_group(groups)
            matrix.handle, wide.handle = wide.handle, matrix.handle  # The script already holds this object.


def _files(place: Path) -> list[Path]:
    if place.is_file():
        return [place]
    found = (path for path in sorted(place.rglob("*")) if path.is_file())
    return [path for path in found if not path.name.startswith((".", "_"))]


def _within_reach(file: Path, copy: Path) -> Path:
    """Returns a path at which the agent can read the file: its own in a channel, or else a copy."""
    channels = [
        Path(value).resolve() for name, value in os.environ.items() if name.startswith("XGBJOB_CHANNEL_")
    ]
    return file if set(channels) & set(file.resolve().parents) else shutil.copyfile(file, copy)


def _take(path: Path) -> dict[str, Any]:
    with np.load(path) as arrays:
        block = dict(arrays)
    path.unlink()
    return block


def _matrix(blocks: list[dict[str, Any]]) -> xgboost.DMatrix:
    if "features" in blocks[0]:
        if len(widths := {block["features"].shape[1] for block in blocks}) > 1:
            raise ValueError(f"The files differ in their count of features: {sorted(widths)}")
        features = np.concatenate([block.pop("features") for block in blocks])
    else:
        width = max(block["shape"][1] for block in blocks)
        parts = (((b["data"], b["indices"], b["indptr"]), (b["shape"][0], width)) for b in blocks)
        features = sparse.vstack([sparse.csr_matrix(*part) for part in parts], format="csr")
    columns = {
        name: np.concatenate([block.get(name, np.ones_like(block["label"])) for block in blocks])
        for name in ("label", "weight", "qid")
        if any(name in block for block in blocks)
    }
    if "qid" in columns:  # XGBoost wants them in ascending order, and a file only keeps each query together.
        columns["qid"] = np.cumsum(np.diff(columns["qid"], prepend=columns["qid"][0]) != 0)
    return xgboost.DMatrix(features, **columns)
