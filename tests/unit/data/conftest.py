import pytest

from xgbjob_worker.data import loading
from xgbjob_worker.data.read.formats import delimited, text
from xgbjob_worker.data.spool import batching


@pytest.fixture
def block_bytes():
    """The size of a block under `as_if_large`. Blocks cost time, so a module with large files raises it."""
    return 4096


@pytest.fixture
def as_if_large(monkeypatch, block_bytes):
    """Shrinks the sizes at which files are cut and divided, so that small ones take the paths of large."""
    monkeypatch.setattr(loading, "SMALL_BYTES", 0)
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(delimited, "BYTES_A_COLUMN", 1)
    monkeypatch.setattr(batching, "BATCH_ROWS", 500)


@pytest.fixture
def write(tmp_path):
    """Writes text, bytes or a frame, as its name says."""

    def write(name, content, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif name.endswith(".parquet"):
            content.to_parquet(path, **options)
        else:
            content.to_csv(path, index=False, **options)
        return path

    return write
