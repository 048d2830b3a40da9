"""Files as people save them give the clean file's rows, or a message that names the cause."""

import bz2
import gzip
import io
import re
import signal
import threading
import zipfile

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.unit.data.ranks import data_of, load_all, load_one, load_rank, refusal
from xgbjob_worker.data import limits
from xgbjob_worker.data.read.formats import text
from xgbjob_worker.peers import Alone

CLEAN = "km,city,y\n1.5,Zürich,0\n,Oslo,1\n30,,1\n4,New York,0\n"
NAMES = ["km", "city", "y"]


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


SAME = {
    "byte-order mark": ("a.csv", "\ufeff" + CLEAN, {}),
    "CRLF": ("a.csv", CLEAN.replace("\n", "\r\n"), {}),
    "CR": ("a.csv", CLEAN.replace("\n", "\r"), {}),
    "no final line break": ("a.csv", CLEAN.rstrip(), {}),
    "blank rows": ("a.csv", "\n \n" + CLEAN.replace("\n", "\n\n  \n,,\n"), {}),
    "spaces": ("a.csv", CLEAN.replace(",", " , "), {}),
    "quotes": ("a.csv", CLEAN.replace("city", '"city"').replace("Oslo", '"Oslo"').replace("30", '"30"'), {}),
    "spaces before quotes": ("a.csv", CLEAN.replace("Oslo", ' "Oslo"').replace("city", ' "city"'), {}),
    "NA": ("a.csv", CLEAN.replace("\n,", "\nNA,").replace(",,", ", N/A,"), {}),
    "own missing": (
        "a.csv",
        CLEAN.replace("\n,", "\n-999.0,").replace(",,", ",?,"),
        {"missing": ["?", -999]},
    ),
    "trailing commas": ("a.csv", CLEAN.replace("\n", ",\n"), {}),
    "semicolons": ("a.csv", CLEAN.replace(",", ";").replace(".", ","), {"delimiter": ";", "decimal": ","}),
    "tabs": ("a.tsv", CLEAN.replace(",", "\t"), {}),
    "tabs by escape": ("a.txt", CLEAN.replace(",", "\t"), {"delimiter": "\\t"}),
    "title": ("a.csv", 'The "best trips\n\n' + CLEAN, {"skipRows": 2}),
    "semicolons, unannounced": ("a.csv", CLEAN.replace(",", ";"), {}),
    "tabs, unannounced": ("a.csv", CLEAN.replace(",", "\t"), {}),
    "bars, unannounced": ("a.txt", CLEAN.replace(",", "|"), {}),
    "commas in a .tsv": ("a.tsv", CLEAN, {}),
    "only the decimal mark set": ("a.csv", CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
    "quoted decimal commas": ("a.csv", CLEAN.replace("1.5", '"1,5"'), {"decimal": ","}),
    "quoted, with semicolons": ("a.csv", re.sub(r"[^;\n]+", r'"\g<0>"', CLEAN.replace(",", ";")), {}),
    "semicolons and no header": (
        "a.csv",
        CLEAN.replace(",", ";").partition("\n")[2],
        {"columns": NAMES},
    ),
    "Excel's sep line": ("a.csv", "sep=;\n" + CLEAN.replace(",", ";"), {}),
    "title, unannounced": ("a.csv", 'The "best trips\n\n' + CLEAN, {}),
    "padded title": ("a.csv", "Trips,,\r\n,,\r\n" + CLEAN, {}),
    "title of several lines": ("a.csv", '"Trips,\nall"\nExported:,2024-01-02\n# by us\n' + CLEAN, {}),
    "title with a comma above semicolons": ("a.csv", "Trips, 2024\n" + CLEAN.replace(",", ";"), {}),
    "title above the given names": ("a.csv", "Trips\n" + CLEAN.upper()[:10] + CLEAN[10:], {"columns": NAMES}),
    "title in a compressed file": ("a.csv.gz", gzip.compress(f"\ufeffZüge\n{CLEAN}".encode()), {}),
    "no header": ("a.data", CLEAN.partition("\n")[2], {"columns": NAMES}),
    "header and columns": ("a.csv", CLEAN, {"columns": NAMES}),
    "renamed": ("a.csv", CLEAN.replace("km", "miles"), {"columns": NAMES, "header": True}),
    "cp1252": ("a.csv", CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": ("a.csv", CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "gzip": ("a.csv.gz", gzip.compress(("\ufeff" + CLEAN).encode()), {}),
    "two bz2 streams": (
        "a.data.bz2",
        bz2.compress(CLEAN[:12].encode()) + bz2.compress(CLEAN[12:].encode()),
        {},
    ),
    "zstd": ("a.csv.zst", pa.compress(CLEAN.encode(), "zstd", asbytes=True), {}),
    "zip": ("a.zip", zipped(**{"a.csv": CLEAN, "__MACOSX/._a.csv": "x"}), {}),
}


@pytest.mark.parametrize(("name", "content", "fields"), SAME.values(), ids=SAME)
def test_gives_the_clean_rows(write, name, content, fields):
    loaded = load_one(write(name, content), label="y", **fields)
    assert [feature.name for feature in loaded.schema.features] == ["km", "city"]
    assert loaded.column("km") == [1.5, None, 30, 4]
    assert loaded.column("city") == ["Zürich", "Oslo", None, "New York"]
    assert loaded.whole().label.tolist() == [0, 1, 1, 0]


BY_POSITION = {"header": False, "label": -1}
REFUSED = {
    "two delimiters": ("a,b;y\nu,v;w\n", {}, "any of ',', ';': set data.delimiter"),
    "the wrong delimiter": (CLEAN.replace(",", ";"), {"delimiter": ","}, "data.delimiter"),
    "semicolons and decimal commas, no header": ("1,5;2,5;0\n3,5;4,5;1\n", BY_POSITION, "data.decimal"),
    "decimal commas": (
        CLEAN.replace(",", ";").replace(".", ","),
        {"delimiter": ";"},
        "set data.decimal to ','",
    ),
    "title and no header": ("Trips\n1,2,3\n4,5,6\n", {}, "set data.skipRows"),
    "short first row of data": ("7,8\n1,2,3\n4,5,6\n", BY_POSITION, "has 3 fields, not 2"),
    "a header with one name too few": ("km,y\nr1,1,0\nr2,2,1\n", {}, "has 3 fields, not 2"),
    "open quote in the header": ('"' + CLEAN, {}, "is not closed"),
    "title with a comma": ("Trips, 2024,by us\n" + CLEAN, {}, "data.skipRows"),
    "no header": ("1,2,3\n4,5,6\n", {"label": 0}, "data.header"),
    "no header, few numbers": ("39,clerk,Oslo,no\n50,cook,Bern,yes\n", {"label": -1}, "data.header"),
    "no header, no numbers": ("p,x,s\ne,x,y\n", {"label": 0}, "data.header"),
    "Spark's escapes": ('a,y\n"5\\" disk",1\n', {}, "double each quote"),
    "stray": (CLEAN.replace("30", "?"), {}, "'?' is not one: add it to data.missing"),
    "mostly strays": ("a,y\n?,1\n?,0\n?,1\n5,0\n", {}, "data.missing"),
    "currency": ("a,y\n$1,1\n$2.50,0\n", {}, "without units"),
    "local dates": ("a,y\n01/02/2024,1\n3 Feb 2024,0\n", {}, "write dates as 2024-12-31"),
    "repeated header": ("a,y\n1,1\n2,0\na,y\n", {}, "repeats the header"),
    "short row": (CLEAN + "1,Rome\n", {}, "'1,Rome' has 2 fields, not 3"),
    "open quote": (CLEAN.replace("Oslo", '"Oslo'), {}, "is not closed"),
    "open quote before another": (
        CLEAN.replace("Oslo", '"Oslo').replace("New York", '"NY"'),
        {},
        "not closed",
    ),
    "cp1252": (CLEAN.encode("cp1252"), {}, "set data.encoding"),
    "utf-16": (CLEAN.encode("utf-16"), {}, "set data.encoding"),
    "unknown encoding": (CLEAN, {"encoding": "base64"}, "not a known encoding"),
    "too few names": (CLEAN, {"columns": ["a", "y"]}, "data.columns names 2"),
    "twins": ("a,a,y\n1,2,3\n", {}, "2 columns called 'a'"),
    "infinite": (CLEAN.replace("30", "1e39"), {}, "too large for XGBoost"),
    "misspelt": (CLEAN, {"drop": ["citty"]}, "did you mean 'city'?"),
    "no label": (CLEAN, {"label": None}, "set data.label"),
    "header only": ("a,y\n", {}, "has no row"),
    "empty": ("", {}, "is empty"),
    "cut short": (gzip.compress(CLEAN.encode())[:-12], {}, "damaged"),
    "two in a zip": (zipped(a=CLEAN, b=CLEAN), {}, "must hold one file"),
    "not Parquet": (CLEAN, {"format": "parquet"}, "data.format"),
    "long line": ("a,y\n1,1\n" + "x" * 1_100_000 + ",1\n2,2\n", {}, "longer than the limit"),
    "one endless line": ("x" * 3_000_000, {}, "longer than the limit"),
    "wide": (",".join(f"c{i}" for i in range(limits.COLUMNS + 1)), {}, "the limit is 20,000"),
}


@pytest.mark.parametrize(("content", "fields", "expected"), REFUSED.values(), ids=REFUSED)
def test_names_the_file_and_the_cause(write, content, fields, expected):
    message = refusal(write("trips.csv", content), **{"label": "y"} | fields)
    assert "trips.csv" in message
    assert expected in message


def test_files_may_order_their_columns_differently(write):
    write("d/1.csv", "km,city,y\n1,Oslo,0\n")
    write("d/2.csv", "y,city,km\n1,Bern,2\n")
    folder = write("d/_SUCCESS", "done").parent
    loaded = load_one(folder, label=2)
    assert (loaded.column("km"), loaded.column("city")) == ([1, 2], ["Oslo", "Bern"])


@pytest.mark.parametrize("name", ["{}.csv", "{}.parquet"])
def test_given_names_never_swap_columns(write, name):
    write("d/" + name.format(1), pd.DataFrame({"a": [1], "b": [10], "y": 0}))
    folder = write("d/" + name.format(2), pd.DataFrame({"b": [20], "a": [2], "y": 0})).parent
    for header in (None, True):
        assert load_one(folder, label="y", columns=["a", "b", "y"], header=header).column("a") == [1, 2]
    assert load_one(folder, label="y", columns=["A", "B", "y"], header=True).column("A") == [1, 2]
    assert "in another order" in refusal(folder, label="y", columns=["c", "d", "y"], header=True)


@pytest.mark.parametrize("mark", ";|\t")
def test_another_delimiter_in_every_row_is_text(write, mark):
    rows = f"1,a{mark}b{mark}c{mark}d,0\n2,e{mark}f{mark}g{mark}h,1\n"
    values = [mark.join("abcd"), mark.join("efgh")]
    assert load_one(write("a.csv", "n,tags,y\n" + rows), label="y").column("tags") == values
    assert load_one(write("b.csv", rows), **BY_POSITION).column("1") == values


def test_a_header_may_hold_delimiters_and_line_breaks(write):
    loaded = load_one(write("a.csv", 'Trips\n"km;\r\nall", "a ""b"", c",y\n1,2,0\n'), label="y")
    assert (loaded.column("km;\r\nall"), loaded.column('a "b", c')) == ([1], [2])


@pytest.mark.usefixtures("as_if_large")
@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@given(
    notes=st.lists(st.text('a,;|\t" ', max_size=6).map("x{}x".format), min_size=3, max_size=50),
    delimiter=st.sampled_from(",;|\t"),
    title=st.lists(st.sampled_from(["Trips", "", "Exported on 2 May", "# 7 rows"]), max_size=3),
    padded=st.booleans(),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_any_delimiter_under_any_title(write, notes, delimiter, title, padded, ending):
    frame = pd.DataFrame({"n": range(len(notes)), "note": notes, "y": 0})
    above = "".join(line + delimiter * 2 * padded + ending for line in title)
    content = above + frame.to_csv(sep=delimiter, index=False, lineterminator=ending)
    loaded = load_one(write("a.csv", content), label="y", categorical=["note"])
    assert (loaded.column("n"), loaded.column("note")) == (list(frame.n), notes)


def test_a_header_may_hold_a_number_or_one_of_its_values(write):
    assert load_one(write("a.csv", "2024,late,y\n5,late,1\n"), label="y").column("2024") == [5]


@pytest.mark.usefixtures("as_if_large")
class TestLateSurprises:
    def file(self, write, early, late):
        return write(
            "a.csv", "n,a,y\n" + "".join(f"{n},{early},0\n" for n in range(3000)) + f"3000,{late},1\n"
        )

    def test_a_fraction_among_integers(self, write):
        assert load_one(self.file(write, 7, 2.5), label="y").column("a")[-2:] == [7, 2.5]

    @pytest.mark.parametrize("world", [1, 3])
    def test_text_among_integers(self, write, world):
        path = self.file(write, 7, "7b")
        assert "data.categorical" in refusal(path, world, label="y")
        assert load_all(world, path, label="y", categorical=["a"])[0].schema.features[1].categories == [
            "7",
            "7b",
        ]

    @pytest.mark.parametrize("world", [1, 3])
    def test_numbers_after_strays(self, write, world):
        assert "data.missing" in refusal(self.file(write, "?", 5), world, label="y")

    def test_text_after_nothing(self, write):
        assert load_all(3, self.file(write, "", "x"), label="y")[1].schema.features[1].categories == ["x"]

    def test_numerals_after_text_keep_their_spelling_on_any_number_of_threads(self, write):
        rows = [f"{word},0\n" for word in ["a", "b", "c"] * 300 + ["007"] * 5000]
        spec = data_of(write("a.csv", "a,y\n" + "".join(rows)), label="y")
        alone, threaded = (load_rank(spec, Alone(), threads=threads) for threads in (1, 4))
        assert alone.schema.features[0].categories == ["007", "a", "b", "c"]
        assert threaded.fingerprint() == alone.fingerprint()


@pytest.mark.usefixtures("as_if_large")
@settings(derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck))
@given(
    notes=st.lists(st.text('a,"\n ', max_size=8).map("x{}x".format), min_size=1, max_size=30),
    ending=st.sampled_from(["\n", "\r\n"]),
    block=st.integers(8, 200),
    world=st.integers(1, 3),
    squeeze=st.sampled_from([bytes, gzip.compress]),
)
def test_every_row_arrives_once_wherever_the_cuts_fall(
    write, monkeypatch, notes, ending, block, world, squeeze
):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    quoted = ['"{}"'.format(note.replace('"', '""')) if set(note) & set(",\n") else note for note in notes]
    lines = ["n,note,y", *(f"{n},{note},0" for n, note in enumerate(quoted))]
    shards = load_all(world, write("a.csv", squeeze(ending.join(lines).encode())), label="y")
    rows = [row for shard in shards for row in zip(shard.column("n"), shard.column("note"), strict=True)]
    assert sorted(rows) == list(enumerate(notes))


def test_a_workers_sigterm_in_the_middle_of_a_block_is_no_damage_to_the_file(tmp_path):
    """Arrow would catch the signal first, and cancel its work."""
    (path := tmp_path / "rows.csv").write_text("a,y\n" + "1.5,0\n2.5,1\n" * 200_000)
    heard, done = [], threading.Event()
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(True))

    def keep_signalling():
        while not done.wait(0.001):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    (sender := threading.Thread(target=keep_signalling)).start()
    try:
        while len(heard) < 20:
            assert load_rank(data_of(path, label="y"), Alone()).rows == {"train": 400_000}
    finally:
        done.set()
        sender.join()
        signal.signal(signal.SIGTERM, before)
