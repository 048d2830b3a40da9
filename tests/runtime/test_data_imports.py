"""What loading data imports, which only a fresh process can show."""

import datetime
import subprocess
import sys
from decimal import Decimal

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from xgbjob_api.spec import Data


def test_loading_does_not_import_pandas(tmp_path):
    (folder := tmp_path / "d").mkdir()
    days = [datetime.date(2026, 11, 26), datetime.date(2026, 11, 27)]
    text = {"n": [0, 1], "v": ["a", None], "y": [0, 0], "x": [1.5, None], "at": days}
    typed = {"v": ["b", None], "x": [Decimal("1.5"), None], "at": pa.array([0, 1], pa.timestamp("ns", "UTC"))}
    pyarrow.csv.write_csv(pa.table(text), folder / "1.csv")
    pq.write_table(pa.table(text | typed), folder / "2.parquet")
    spec = Data.model_validate(
        {
            "train": str(folder),
            "label": "y",
            "filter": [{"column": "v", "op": "!=", "value": "c"}],
            "missing": [-1],
            "split": {"test": 0.4, "time": "at"},
        }
    )
    program = (
        "import pathlib, sys; from xgbjob_api.spec import Data; from xgbjob_worker import data, peers; "
        "data.load(Data.model_validate_json(sys.argv[1]), peers.Alone(), pathlib.Path(sys.argv[2]), "
        "objective=''); sys.exit('pandas' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, spec.model_dump_json(), tmp_path], check=True)
