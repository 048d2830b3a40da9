"""libsvm and RecordIO."""

import gzip
import struct

import pytest

from tests.unit.data.ranks import data_of, load_all, load_one, refusal
from xgbjob_worker.data import PredictionParts
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Alone


def test_libsvm_keeps_indices_weights_and_queries(write):
    text = "# made by us\n+1:0.5 qid:9 3:1e1 1:0 # first\r\n\n  0:0.5\tqid:9  \n2:3 qid:4 2:-.5"
    loaded = load_one(write("a.train", text), test=write("b.gz", gzip.compress(b"1 qid:1 5:1\n")))
    rows = loaded.whole()
    assert rows.features.toarray().tolist() == [[0, 0, 0, 10, 0, 0], [0] * 6, [0, 0, -0.5, 0, 0, 0]]
    assert rows.features.nnz == 3, "a written 0 is a value, and an absent one is missing"
    assert (rows.label.tolist(), rows.weight.tolist(), rows.qid.tolist()) == (
        [1, 0, 2],
        [0.5, 0.5, 3],
        [0, 0, 1],
    )
    assert loaded.whole("test").features.shape == (1, 6)
    assert not loaded.schema.named


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 1:1\n0 1:x\n", "'0 1:x' is not libsvm"),
        ("1 1:1\n0 1\n", "'0 1' is not libsvm"),
        ("1 1:1\n0,1 1:1\n", "is not libsvm"),
        ("1 1:1\n0 -1:1\n", "negative"),
        ("1 1:1 1:2\n", "twice"),
        ("1 1:inf\n", "too large"),
        ("1 99999999999:1\n", "the limit is 1,000,000"),
        ("1 qid:1 1:1\n0 1:1\n", "some rows have a qid"),
        ("1 1:1\n0 qid:1 1:1\n", "some rows have a qid"),
        (b"1 1:1\n\xff 1:1\n", "is not libsvm"),
    ],
)
def test_libsvm_refusals(write, text, expected):
    message = refusal(write("a.libsvm", text))
    assert "a.libsvm" in message
    assert expected in message


def test_libsvm_is_known_after_rows_with_no_feature(write):
    assert load_one(write("a.txt", "0 \n1\n2 0:5\n")).whole().label.tolist() == [0, 1, 2]


def test_weights_count_though_the_first_file_has_none(write):
    write("d/1.libsvm", "0 1:1\n")
    assert load_one(write("d/2.libsvm", "1:3 1:1\n").parent).whole().weight.tolist() == [1, 3]


def test_a_first_feature_is_not_taken_for_a_label_in_silence(write, tmp_path):
    schema = load_one(write("a.libsvm", "0 1:1 2:1\n")).schema
    rows = write("b.libsvm", "1:3 2:4\n")
    with pytest.raises(JobError, match="put any label before it"):
        PredictionParts(data_of(test=rows), Alone(), tmp_path, schema=schema, keep=[])
    assert (
        PredictionParts(data_of(test=rows, weight="weight"), Alone(), tmp_path, schema=schema, keep=[]).rows
        == 1
    )


def test_libsvm_is_divided_by_byte_ranges(write, as_if_large):
    shards = load_all(3, write("a.libsvm", "".join(f"0 0:{n} {n // 100 + 1}:1\n" for n in range(3000))))
    assert {shard.whole().features.shape[1] for shard in shards} == {31}
    assert sorted(n for shard in shards for n in shard.whole().features[:, 0].data) == list(range(3000))


def test_group_sizes_in_a_side_file(write):
    folder = write("d/rank.train", "".join(f"{n} 1:1\n" for n in range(6))).parent
    write("d/rank.train.query", "3\r\n1\r\n2\r\n")
    loaded = load_one(folder, objective="rank:ndcg")
    assert loaded.whole().qid.tolist() == [0, 0, 0, 1, 2, 2]
    assert [file.location.rpartition("/")[2] for file in loaded.files] == ["rank.train", "rank.train.query"]

    write("d/rank.train.query", "3\n1\n")
    assert "add up to 4" in refusal(folder, objective="rank:ndcg")


def field(number, payload):
    return bytes([number << 3 | 2, len(payload)]) + payload


def record(tensor, label):
    def entry(value):
        return field(1, b"values") + field(2, value)

    body = field(1, entry(tensor)) + field(2, entry(field(2, field(1, struct.pack("<f", label)))))
    return struct.pack("<II", 0xCED7230A, len(body)) + body + bytes(-len(body) % 4)


def test_recordio(write):
    dense = field(3, field(1, struct.pack("<2d", 1.5, 0)))
    sparse = field(7, field(1, bytes([7])) + field(2, bytes([2])) + field(3, bytes([4])))
    empty = field(2, field(3, bytes([4])))
    content = record(dense, 1) + record(sparse, 0) + record(empty, 2)
    rows = load_one(write("train", content)).whole()
    assert rows.features.toarray().tolist() == [[1.5, 0, 0, 0], [0, 0, 7, 0], [0, 0, 0, 0]]
    assert (rows.features.nnz, rows.label.tolist()) == (3, [1, 0, 2])
    assert "cut short" in refusal(write("cut.pb", content[:-8]))
