"""Turns `spec.data` into the settings of each stage, so that no stage sees the whole spec."""

from xgbjob_api.spec.data import Data
from xgbjob_worker.data.read import DATASETS, ParseOptions, ReadOptions


def read_options(spec: Data, *, ranking: bool) -> ReadOptions:
    """The settings of the read stage. A `ranking` job with no `data.group` may have query files."""
    return ReadOptions(
        locations={dataset: location for dataset in DATASETS if (location := getattr(spec, dataset))},
        parse=ParseOptions(
            format=spec.format,
            columns=spec.columns,
            header=spec.header,
            delimiter=spec.delimiter,
            decimal=spec.decimal,
            encoding=spec.encoding,
            skip_rows=spec.skip_rows,
            missing=spec.missing or (),
        ),
        filters=spec.filter or (),
        features=spec.features or (),
        drop=spec.drop or (),
        query_files=ranking and spec.group is None,
    )
