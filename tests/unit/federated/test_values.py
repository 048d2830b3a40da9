"""Vertical parties' ids, and text that must not leave a party."""

import uuid
from decimal import Decimal

import pytest

from tests.runtime.parties import by_columns, customers, horizontal, party, vertical
from tests.unit.data.ranks import Memory
from tests.unit.federated.test_shards import load, mismatch
from xgbjob import manifest
from xgbjob.errors import ManifestError
from xgbjob_api.job import XGBoostJob
from xgbjob_worker.data import limits

TABLE = customers(120)
ID = 1_582_218_195_625_938_000
MAILS = [f"user{n}@example.com" for n in range(len(TABLE))]


def with_ids(folder, written, stored):
    parties = by_columns(folder, TABLE.assign(id=written))
    parties[2]["data"]["train"] = str(folder / "telco.parquet")
    TABLE[["calls"]].assign(id=stored).to_parquet(folder / "telco.parquet")
    return vertical(parties)


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        (lambda n: f"{n}.0", int),
        (str, float),
        (lambda n: ID + n, lambda n: Decimal(ID + n) + Decimal("0.00")),
        (lambda n: f"c{n}", lambda n: f"c{n}  "),
        (lambda n: str(uuid.UUID(int=2**127 + n)).upper(), lambda n: uuid.UUID(int=2**127 + n).bytes),
    ],
)
def test_ids_are_compared_exactly_by_their_values(tmp_path, written, stored):
    numbers = list(range(len(TABLE)))
    ids = list(map(written, numbers))
    assert load(with_ids(tmp_path, ids, list(map(stored, numbers))), tmp_path)[0].rows["train"] == 84
    swapped = with_ids(tmp_path, ids, list(map(stored, [1, 0, *numbers[2:]])))
    assert mismatch(swapped, tmp_path).startswith("party telco has other ids")


def test_parties_with_no_ids_must_vouch_for_their_rows(tmp_path):
    spec = vertical(by_columns(tmp_path, TABLE))
    for each in spec["federated"]["parties"]:
        each["data"]["drop"] = [each["data"].pop("id")]
    job = {"metadata": {"name": "job"}, "spec": spec}
    with pytest.raises(ManifestError, match=r"set federated\.rowsAligned to true"):
        manifest.load(job)
    assert XGBoostJob.model_validate(job).spec.federated.vertical, "one that is stored must still be read"
    assert "set federated.rowsAligned to true" in mismatch(spec, tmp_path)

    spec["federated"]["rowsAligned"] = True
    assert load(manifest.load(job).job.spec.document(), tmp_path)[0].rows["train"] == 84


@pytest.mark.parametrize(
    "mails",
    [MAILS, MAILS[:60] + MAILS[:2] * 30, MAILS[:20] + [None] * 80 + MAILS[20:40]],
    ids=["at both", "at one", "too few at either"],
)
def test_horizontal_parties_agree_to_leave_unique_text_out_untold(tmp_path, mails):
    table = TABLE.assign(mail=mails)
    spec = horizontal([party(tmp_path, "a", table[:60]), party(tmp_path, "b", table[60:])])
    loaded = load(spec, tmp_path, memory := Memory())
    assert all("is left out: 'mail'" in " ".join(each.warnings) for each in loaded)
    assert "example.com" not in repr([memory.values, loaded])


def test_more_unique_values_than_the_limit_are_left_out_untold(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CATEGORIES", 100)
    table = customers(limits.CATEGORIES + 100)
    table = table.assign(mail=[f"user{n}@example.com" for n in range(len(table))])
    spec = horizontal([party(tmp_path, "a", table[:20]), party(tmp_path, "b", table[20:])])
    loaded = load(spec, tmp_path, memory := Memory())
    assert all("is left out: 'mail'" in " ".join(each.warnings) for each in loaded)
    assert "example.com" not in repr([memory.values, loaded])


def test_a_vertical_party_leaves_unique_text_out_untold(tmp_path):
    parties = [
        *by_columns(tmp_path, TABLE)[:2],
        party(tmp_path, "c", TABLE[["id", "calls"]].assign(mail=MAILS)),
    ]
    loaded = load(vertical(parties), tmp_path, memory := Memory())
    assert "is left out: 'mail'" in " ".join(loaded[2].warnings)
    assert "example.com" not in repr([memory.values, loaded])


def test_the_positive_class_is_judged_on_all_parties_rows(tmp_path):
    def parties(*frauds):
        tables = (TABLE.assign(left=["fraud"] * n + ["ok"] * (120 - n)) for n in frauds)
        return horizontal([party(tmp_path, name, table) for name, table in zip("ab", tables, strict=True)])

    assert load(parties(6, 90), tmp_path)[0].rows["train"] == 192
    assert "is 'ok' in 85% of the rows" in mismatch(parties(6, 30), tmp_path)
