"""The types that Arrow gives to the cells of a CSV file."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.csv as arrow_csv

from xgbjob_worker.data.read.options import ParseOptions
from xgbjob_worker.data.values import literals

TEXT_TYPE = pa.dictionary(pa.int32(), pa.string())


def convert_options(
    options: ParseOptions, columns: Sequence[str], text_columns: Collection[str]
) -> arrow_csv.ConvertOptions:
    """Arrow's options to read only `columns`. Those in `text_columns` keep their spelling."""
    return arrow_csv.ConvertOptions(
        include_columns=columns,
        column_types=dict.fromkeys([name for name in columns if name in text_columns], TEXT_TYPE),
        null_values=[*literals.MISSING, *map(str, options.missing)],
        true_values=literals.TRUE,
        false_values=literals.FALSE,
        auto_dict_encode=True,
        auto_dict_max_cardinality=2**31 - 1,
        decimal_point=options.decimal,
    )
