"""What parties check and tell each other before round 1. They are threads here, and train nothing."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.runtime.parties import by_columns, customers, horizontal, party, vertical
from tests.unit.data.ranks import Memory, on_ranks
from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.spec import JobSpec
from xgbjob_worker.errors import JobError
from xgbjob_worker.kinds.federated.comparison import Comparison
from xgbjob_worker.kinds.federated.task import PartyTraining
from xgbjob_worker.kinds.federated.tracker import spec_for_party
from xgbjob_worker.rank.device import Device
from xgbjob_worker.rank.task import RankContext

TABLE = customers(200)


def load(spec, folder, memory=None):
    spec = JobSpec.model_validate(spec)
    tasks = []
    for index in range(spec.size):
        told = Assignment(name="job", uid="uid", spec=spec_for_party(spec, index), home="").encode()
        context = RankContext(Device(), 1, folder / f"scratch-{index}")
        tasks.append(PartyTraining(Assignment.model_validate_json(told), index, context))
    return on_ranks(spec.size, lambda peers: tasks[peers.rank].load(peers), memory)


def mismatch(spec, folder):
    with pytest.raises(JobError) as caught:
        load(spec, folder)
    assert caught.value.reason == "PartyMismatch"
    assert str(folder) not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("table", "data", "complaint"),
    [
        (TABLE.drop(columns="debt"), {}, "party b does not have the columns of party a: it lacks 'debt'"),
        (TABLE.assign(tip=1), {}, "party b does not have the columns of party a: it also has 'tip'"),
        (TABLE.assign(age="old"), {}, "column 'age' holds numbers in party c and text in party b"),
        (TABLE, {"split": {"test": 0.1}}, "party b has train and test rows, and party a has train and valid"),
    ],
)
def test_horizontal_mismatch(tmp_path, table, data, complaint):
    parties = [party(tmp_path, "a", TABLE), party(tmp_path, "b", table, **data), party(tmp_path, "c", TABLE)]
    assert mismatch(horizontal(parties), tmp_path).startswith(complaint)


@pytest.mark.parametrize(
    ("table", "data", "complaint"),
    [
        (TABLE[["id", "calls"]][:100], {}, "party telco has 70 train rows, and party shop has 140"),
        (TABLE[["id", "calls"]][::-1], {}, "party telco has other ids in data.train than party shop"),
        (TABLE[["calls"]], {"id": None}, "party telco names no id column, unlike party shop"),
        (TABLE[["id", "age"]], {}, "party telco has a column 'age', and so has party bank"),
        (
            TABLE[["id", "calls"]],
            {"split": {"validation": 0.2, "test": 0.1, "seed": 1}},
            "party telco splits or groups its rows differently from party shop",
        ),
    ],
)
def test_vertical_mismatch(tmp_path, table, data, complaint):
    parties = [*by_columns(tmp_path, TABLE)[:2], party(tmp_path, "telco", table, **data)]
    assert mismatch(vertical(parties), tmp_path).startswith(complaint)


def test_a_column_may_be_empty_at_one_party(tmp_path):
    parties = [party(tmp_path, "a", TABLE), party(tmp_path, "b", TABLE.assign(debt=None, city=None))]
    assert [each.rows["train"] for each in load(horizontal(parties), tmp_path)] == [320, 320]


def test_a_party_can_set_a_shared_setting_back_to_its_default(tmp_path):
    parties = [party(tmp_path, "a", TABLE), party(tmp_path, "b", TABLE, decimal=".", skipRows=0)]
    (tmp_path / "a.csv").write_text("A title\n" + TABLE.to_csv(index=False, decimal=","))
    spec = horizontal(parties)
    spec["data"] |= {"decimal": ",", "skipRows": 1}
    stored = JobSpec.model_validate(spec).document()
    assert [each.rows["train"] for each in load(stored, tmp_path)] == [320, 320]


def test_too_few_rows_to_split_name_the_party(tmp_path):
    parties = [party(tmp_path, "a", TABLE), party(tmp_path, "b", TABLE[:1])]
    assert mismatch(horizontal(parties), tmp_path).startswith("party b: data.split leaves none")


def test_ids_match_across_formats(tmp_path):
    table = TABLE.assign(id=range(len(TABLE)))
    parties = by_columns(tmp_path, table)
    parties[2]["data"]["train"] = str(tmp_path / "telco.parquet")
    table[["id", "calls", "city"]].to_parquet(tmp_path / "telco.parquet")
    assert len({loaded.fingerprint.value for loaded in load(vertical(parties), tmp_path)}) == 1


@pytest.mark.parametrize("cut", ["horizontal", "vertical"])
def test_no_location_id_or_label_is_told(tmp_path, cut):
    table = TABLE.assign(left=0.125 + TABLE.index / 1024)
    halves = [party(tmp_path, "a", table[:100]), party(tmp_path, "b", table[100:])]
    spec = horizontal(halves) if cut == "horizontal" else vertical(by_columns(tmp_path, table))
    loaded = load(spec, tmp_path, memory := Memory())
    told = repr(memory.values) + json.dumps([each.document() for each in loaded])
    assert "Lyon" in told
    for secret in (str(tmp_path), "c0007", "0.125", str(table.age[0])):
        assert secret not in told


def test_the_fingerprint_follows_the_rows_and_not_their_files(tmp_path):
    def fingerprint(folder, table):
        return load(vertical(by_columns(tmp_path / folder, table)), tmp_path)[0].fingerprint

    first = fingerprint("here", TABLE)
    assert fingerprint("there", TABLE) == first != fingerprint("here", TABLE.assign(calls=-TABLE.calls))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.data(), st.integers(3, 6))
def test_the_odd_party_is_named_wherever_it_stands(data, size):
    odd, arbiter = (data.draw(st.integers(0, size - 1)) for _ in range(2))
    names = list("abcdef"[:size])

    def compare(peers):
        Comparison(peers, names, arbiter).require_same("x", peers.rank == odd, lambda *_: "differs")

    with pytest.raises(JobError, match=f"^party {names[odd]} differs$"):
        on_ranks(size, compare)
