"""A bzip2 file gives all of its text or an error, on any number of threads."""

import bz2
import random
from itertools import accumulate

import pytest

from tests.unit.data.ranks import data_of, load_rank
from xgbjob_worker.data.read.formats.bzip2 import decompressed
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Alone
from xgbjob_worker.storage.files import File, Reader

pytestmark = pytest.mark.parametrize("threads", [1, 2])

ROWS = 20_000
TEXT = b"n,y\n" + b"".join(b"%d,%d\n" % (n, n % 2) for n in random.Random(0).sample(range(ROWS), ROWS))
STREAMS = [bz2.compress(part, 1) for part in (TEXT[:999], b"", TEXT[999:-999], TEXT[-999:], b"")]
"""The third has two blocks."""
WHOLE = b"".join(STREAMS)
EDGES = list(accumulate(map(len, STREAMS)))
PLACES = sorted({at for edge in [0, *EDGES] for at in range(edge - 10, edge + 12) if 0 < at < len(WHOLE)})


class Stored(Reader):
    """Counts what is fetched, and has an outage beyond `outage_at`."""

    def __init__(self, content, outage_at=None):
        super().__init__(File(location="a.bz2", size=len(content), version=""))
        self.content, self.outage_at, self.fetched = content, outage_at or len(content), 0

    def _fetch(self, start, end):
        if end > self.outage_at:
            raise ConnectionError("the bucket is away")
        self.fetched += end - start
        return self.content[start:end]


def outcome(content, threads):
    try:
        return b"".join(decompressed(Stored(content), 1 << 16, threads))
    except JobError as error:
        return str(error).partition(":")[0]


def test_streams_are_joined_in_even_chunks_and_fetched_once(threads):
    chunks = list(decompressed(stored := Stored(WHOLE), 10_000, threads))
    assert chunks == [TEXT[at : at + 10_000] for at in range(0, len(TEXT), 10_000)]
    assert stored.fetched <= len(WHOLE) + 2 * len(STREAMS[1])  # The empty streams are looked at again.


def test_a_file_that_is_cut_off_or_runs_on_is_refused(threads):
    contents = [WHOLE[:at] for at in [*PLACES, len(WHOLE) // 2] if at not in EDGES] + [WHOLE + b"more"]
    assert {outcome(content, threads) for content in contents} == {"the archive is damaged"}


def test_a_flipped_bit_never_changes_the_text(threads):
    contents = (WHOLE[:at] + bytes([WHOLE[at] ^ 64]) + WHOLE[at + 1 :] for at in [*PLACES, len(WHOLE) // 2])
    assert {outcome(content, threads) for content in contents} - {TEXT} == {"the archive is damaged"}


def test_an_outage_stays_an_outage(threads):
    with pytest.raises(ConnectionError, match="the bucket is away"):
        list(decompressed(Stored(WHOLE, outage_at=len(WHOLE) // 2), 10_000, threads))


@pytest.mark.usefixtures("as_if_large")
def test_a_job_gets_all_rows_or_names_the_file(write, threads):
    def load(content):
        return load_rank(data_of(write("a.csv.bz2", content), label="y"), Alone(), threads=threads)

    assert sorted(load(WHOLE).column("n")) == list(range(ROWS))
    with pytest.raises(JobError, match=r"a\.csv\.bz2: the archive is damaged"):
        load(WHOLE[: EDGES[2] + 6])
