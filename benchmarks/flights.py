"""Made-up flights with the columns of the airline data set: 13 features, three of them text, and a delay.

The same number of rows is always the same rows, and they are made a chunk at a time.
"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from string import ascii_uppercase

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet

LABEL = "ArrDelay"
"""Minutes late: above 0 for about half of the flights."""
TEXT = ["UniqueCarrier", "Origin", "Dest"]
COLUMNS = [
    *("Year", "Month", "DayofMonth", "DayofWeek", "CRSDepTime", "CRSArrTime", "UniqueCarrier"),
    *("FlightNum", "ActualElapsedTime", "Origin", "Dest", "Distance", "Diverted", LABEL),
]
CHUNK_ROWS = 250_000
CARRIERS = ["".join(letters) for letters in product("ABCDE", "UVWXYZ")]
AIRPORTS = ["".join(letters) for letters in product(ascii_uppercase, "AEIO", "KRX")]


def chunks(rows: int, seed: int = 0, airports: int = len(AIRPORTS)) -> Iterator[pa.Table]:
    for number, start in enumerate(range(0, rows, CHUNK_ROWS)):
        yield _chunk(min(CHUNK_ROWS, rows - start), np.random.default_rng([seed, number]), airports)


def write_parquet(path: Path | str, rows: int, airports: int = len(AIRPORTS)) -> None:
    """Writes the flights, with one row group for each chunk."""
    with pyarrow.parquet.ParquetWriter(path, next(chunks(1)).schema) as writer:
        for chunk in chunks(rows, airports=airports):
            writer.write_table(chunk)


def write_integers(folder: Path, rows: int) -> None:
    """Writes the flights as two Parquet files, with numbers in the place of text."""
    folder.mkdir()
    for part in range(2):
        table = pa.concat_tables(chunks(rows // 2, seed=part))
        for column, names in zip(TEXT, (CARRIERS, AIRPORTS, AIRPORTS), strict=True):
            codes = pyarrow.compute.index_in(table[column], pa.array(names)).cast(pa.int64())
            table = table.set_column(COLUMNS.index(column), column, codes)
        pyarrow.parquet.write_table(table, folder / f"{part}.parquet")


def write_csv(path: Path | str, rows: int, *, header: bool = True) -> None:
    with Path(path).open("wb") as file:
        if header:
            file.write(",".join(COLUMNS).encode() + b"\n")
        file.writelines(map(as_csv, chunks(rows)))


def as_csv(chunk: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(chunk, sink, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))
    return bytes(sink.getvalue())


def _chunk(rows: int, random: np.random.Generator, airports: int) -> pa.Table:
    world = np.random.default_rng(1987)
    carrier_delay, airport_delay = world.normal(0, 4, len(CARRIERS)), world.normal(0, 4, len(AIRPORTS))
    carrier = random.integers(0, len(CARRIERS), rows)
    origin, dest = (airports * random.random((2, rows)) ** 2).astype(int)
    month, departure = random.integers(1, 13, rows), random.integers(5 * 60, 24 * 60, rows)
    distance = random.gamma(2, 350, rows).astype(int) + 50
    planned = 30 + distance // 8
    detour = random.normal(0, 9, rows).astype(int)
    arrival = (departure + planned) % (24 * 60)
    delay = (
        carrier_delay[carrier]
        + airport_delay[origin]
        + airport_delay[dest] / 2
        + departure / 90
        + 3 * np.cos(month * np.pi / 3)
        + detour
        + random.exponential(16, rows)
        - 24
    )
    columns = [
        random.integers(1987, 2009, rows),
        month,
        random.integers(1, 29, rows),
        random.integers(1, 8, rows),
        departure // 60 * 100 + departure % 60,
        arrival // 60 * 100 + arrival % 60,
        pa.array(CARRIERS).take(carrier),
        random.integers(1, 8000, rows),
        planned + detour,
        pa.array(AIRPORTS).take(origin),
        pa.array(AIRPORTS).take(dest),
        distance,
        (random.random(rows) < 0.002).astype(int),
        delay.round().astype(int),
    ]
    return pa.table(columns, names=COLUMNS)
