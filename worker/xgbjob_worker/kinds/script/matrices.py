"""SageMaker's data formats as arrays, for `get_dmatrix` in an image that may hold none of our readers."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xgbjob_worker.data.errors import invalid, reading, shown
from xgbjob_worker.data.read import Block, ParseOptions, TableFile, TextFile, open_table
from xgbjob_worker.data.values import Array, NumericCells, cells_of, literals
from xgbjob_worker.storage.disk import Disk


def parse(paths: Sequence[str], format: str, weighted: bool, folder: Path) -> list[str]:
    """Writes a `.npz` file for each block of rows, and returns their paths."""
    folder.mkdir()
    blocks = itertools.chain.from_iterable(_blocks(path, format, weighted) for path in paths)
    written = []
    for number, arrays in enumerate(blocks):
        written.append(str(folder / f"{number}.npz"))
        np.savez(written[-1], **arrays)
    return written


def _blocks(path: str, format: str, weighted: bool) -> Iterator[dict[str, Any]]:
    with reading("get_dmatrix", path):
        disk = Disk(path)
        if (file := disk.stat()) is None or not file.size:
            return
        options = ParseOptions(header=False)
        if format == "csv":  # SageMaker takes any of these.
            first = TextFile(disk.open(file), options).head.partition(b"\n")[0].decode(errors="replace")
            options = ParseOptions(header=False, delimiter=max(",;\t|", key=first.count))
        table = open_table(disk.open(file), format, options)
        columns = [name for name in table.columns if name not in table.indexes]
        for parse_block in table.blocks(None, columns, ()) if columns else ():
            if (block := parse_block()).rows:
                yield _sparse(block, table) if table.sparse else _dense(block, table, weighted)


def _sparse(block: Block, table: TableFile) -> dict[str, Any]:
    arrays = {name: _numbers(block, table, name) for name in table.columns}
    return arrays | {name: getattr(block.matrix, name) for name in ("data", "indices", "indptr", "shape")}


def _dense(block: Block, table: TableFile, weighted: bool) -> dict[str, Any]:
    roles = ["label", *["weight"] * weighted]
    columns = [_numbers(block, table, name).astype(np.float32) for name in block.columns]
    if len(columns) <= len(roles):
        raise invalid(f"it has no column of features after the {' and the '.join(roles)}")
    return dict(zip(roles, columns, strict=False)) | {"features": np.column_stack(columns[len(roles) :])}


def _numbers(block: Block, table: TableFile, name: str) -> Array:
    def number(word: str) -> float:
        value = np.nan if word in literals.MISSING else literals.as_number(word)
        if value is None:
            raise invalid(
                f"column {name} holds {shown(word)}: SageMaker's formats have numbers only, and no header"
            )
        return value

    cells = cells_of(block.columns[name], name, from_text=table.from_text)
    return cells.values if isinstance(cells, NumericCells) else cells.translate(number, np.nan, np.float64)
