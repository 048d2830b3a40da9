"""Filters with `last`: which rows a window keeps, which files it opens, and whose time it counts from."""

from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pytest

from tests.unit.data.ranks import load_all, load_one, refusal
from xgbjob import ManifestError, manifest
from xgbjob_api.job import SCHEDULED_AT
from xgbjob_api.protocol.launch import Assignment
from xgbjob_worker.kinds.federated.tracker import spec_for_party

AS_OF = "2026-03-02T02:00:00Z"
DAYS = [date(2026, 2, 25) + timedelta(n) for n in range(7)]


def window(last="3d", column="t", as_of=AS_OF):
    return {"label": "y", "features": ["n"], "filter": [{"column": column, "last": last, "asOf": as_of}]}


def frame(times):
    return pd.DataFrame({"t": times, "n": range(len(times)), "y": 1.5})


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
@pytest.mark.parametrize(
    ("last", "kept"), [("3d", [2, 3, 4]), ("72h", [3, 4, 5]), ("999999999w", [0, 1, 2, 3, 4])]
)
def test_a_date_stands_for_its_midnight(write, name, last, kept):
    assert load_one(write(name, frame([*DAYS, None])), **window(last)).column("n") == kept


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet", "text.parquet"])
@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Tokyo"])
@pytest.mark.parametrize(("last", "end"), [("1d", "2026-03-02T00:00Z"), ("24h", AS_OF)])
def test_the_start_is_in_and_the_end_is_out_to_the_nanosecond(write, name, zone, last, end):
    ends = (pd.Timestamp(end) - pd.Timedelta(days=days) for days in (1, 0))
    times = pd.Series([time - pd.Timedelta(tick, "ns") for time in ends for tick in (1, 0)])
    times = times.dt.tz_convert(zone)
    rows = frame(times.astype(str) if name.startswith("text") else times)
    assert load_one(write(name, rows), **window(last)).column("n") == [1, 2]


@pytest.mark.parametrize(
    ("folder", "column", "stored"),
    [
        ("date={0}", "date", False),
        ("dt={0:%Y%m%d}", "dt", False),
        ("year={0.year}/month={0:%m}/day={0:%d}", "day", False),
        ("Year={0.year}/Month={0.month}/Day={0.day}", "Day", True),
        ("YEAR={0.year}/MONTH={0.month}/DAY={0.day}", "day", False),
    ],
)
def test_files_outside_the_window_are_not_opened(write, tmp_path, folder, column, stored):
    for n, day in enumerate(DAYS):
        rows = pd.DataFrame({"n": [n], "y": [1.5]} | ({column: [day.day]} if stored else {}))
        write(f"lake/{folder.format(day)}/part.parquet", rows if n in (2, 3, 4) else b"PAR1 damaged")
    shards = load_all(2, tmp_path / "lake", **window(column=column))
    assert sorted(n for shard in shards for n in shard.column("n")) == [2, 3, 4]
    assert "part.parquet" in refusal(tmp_path / "lake", **window("4d", column))
    write(f"lake/{folder.format(DAYS[-1])}/part.parquet", rows)
    assert refusal(tmp_path / "lake", **window("1w", column, "2027-01-08")) == (
        f"NoRows: data.filter leaves no partition of {tmp_path}/lake: "
        f"the window is 2027-01-01 <= {folder.split('/')[-1].split('=')[0]} < 2027-01-08"
    )


def test_an_empty_window_is_named(write):
    message = refusal(write("rows.csv", frame(DAYS)), **window("90m"))
    assert message.startswith("NoRows: ")
    assert message.endswith("the window is 2026-03-02T00:30:00Z <= t < 2026-03-02T02:00:00Z")


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
@pytest.mark.parametrize(
    ("times", "holds"),
    [
        ([20260301, 1772323200], "numbers: name a column with dates"),
        (["monday", "tuesday"], "text: name a column with dates"),
        (["2026-02", "2026-03"], "text"),
        (["01/03/2026", "02/03/2026"], "write dates as 2024-12-31"),
        (["2026-03-01", "2026-02-28", "soon"], "add it to data.missing"),
    ],
)
def test_a_column_without_dates_is_refused(write, name, times, holds):
    message = refusal(write(name, frame(times)), **window())
    assert message.startswith("InvalidData: ")
    assert "last needs dates" in message
    assert holds in message


def test_a_day_with_no_month_is_no_date(write):
    path = write("lake/year=2026/day=60/rows.csv", frame(DAYS))
    assert "holds numbers" in refusal(path.parents[2], **window(column="day"))


def job_with(rule, **metadata):
    spec = {"data": {"train": "rows.csv", "filter": [{"column": "t"} | rule]}, "train": {"rounds": 1}}
    return manifest.load({"metadata": {"name": "job", **metadata}, "spec": spec}).job


def test_whose_time_counts():
    def end(rule, **metadata):
        job = job_with({"last": "1h"} | rule, **metadata).with_windows(datetime(2026, 1, 1, tzinfo=UTC))
        assert job.with_windows(datetime.now(UTC)) == job
        assert job.status.windows == [Assignment.of(job, "home").spec.data.filter[0].window]
        return job.status.windows[0].end.month

    created, scheduled = {"creationTimestamp": "2026-02-01T00:00:00Z"}, {SCHEDULED_AT: "2026-03-01"}
    assert (end({}), end({}, **created), end({}, **created, annotations=scheduled)) == (1, 2, 3)
    assert end({"asOf": "2026-05-01T01:00:00.5+02:00"}, annotations=scheduled) == 4


def test_each_party_is_told_the_jobs_time():
    own = {"train": "b.csv", "filter": [{"column": "seen", "last": "6h"}]}
    parties = [{"name": "a", "external": True}, {"name": "b", "data": own}]
    spec = {
        "data": {"filter": [{"column": "t", "last": "1w"}]},
        "train": {"rounds": 1},
        "federated": {"split": "horizontal", "parties": parties},
    }
    job = manifest.load({"metadata": {"name": "job"}, "spec": spec}).job
    sent = Assignment.of(job.with_windows(datetime.fromisoformat(AS_OF)), "home").encode()
    told = [spec_for_party(Assignment.model_validate_json(sent).spec, n).of_worker(n) for n in (0, 1)]
    assert [str(each.data.filter[0].window) for each in told] == [
        "2026-02-23 <= t < 2026-03-02",
        "2026-03-01T20:00:00Z <= seen < 2026-03-02T02:00:00Z",
    ]


@pytest.mark.parametrize(
    ("rule", "scheduled", "advice"),
    [
        ({"last": "1 month"}, AS_OF, "write a duration, such as"),
        ({"last": "0d"}, AS_OF, "above zero"),
        ({"last": "1d", "op": "<", "value": 0}, AS_OF, "set either op and value, or last"),
        ({"op": "<"}, AS_OF, "set either op and value, or last"),
        ({"last": "1d", "asOf": "2026-03-02T02:00:00"}, AS_OF, "a time with its zone"),
        ({"last": "1d"}, "20260302", "scheduled-at: write a date"),
        ({"last": "1d"}, "0001-01-01T00:00:00+01:00", "scheduled-at: write a date"),
    ],
)
def test_a_bad_filter_or_time_is_refused(rule, scheduled, advice):
    with pytest.raises(ManifestError, match=advice):
        job_with(rule, annotations={SCHEDULED_AT: scheduled})
