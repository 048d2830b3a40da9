"""The types that Arrow gives to the cells of a CSV file."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.csv as arrow_csv

from xgbjob_api.spec.data import Data
from xgbjob_worker.data import spelling

WORDS = pa.dictionary(pa.int32(), pa.string())


def convert_options(spec: Data, columns: Sequence[str], as_text: Collection[str]) -> arrow_csv.ConvertOptions:
    """Reads only `columns`. Those in `as_text` keep their spelling."""
    return arrow_csv.ConvertOptions(
        include_columns=columns,
        column_types=dict.fromkeys([name for name in columns if name in as_text], WORDS),
        null_values=[*spelling.MISSING, *map(str, spec.missing or ())],
        true_values=spelling.TRUE,
        false_values=spelling.FALSE,
        auto_dict_encode=True,
        auto_dict_max_cardinality=2**31 - 1,
        decimal_point=spec.decimal,
    )
