import hashlib
import io
import json
import random
import threading
import zipfile

import pytest

from xgbjob_worker.checkpoint.archive import pack, unpack
from xgbjob_worker.checkpoint.files import CheckpointFiles
from xgbjob_worker.checkpoint.journal import Journal, Segment
from xgbjob_worker.checkpoint.writer import CheckpointWriter
from xgbjob_worker.errors import JobError
from xgbjob_worker.storage import Folder


def segment(start, end, lineage=0):
    return Segment.of(
        start,
        [{"train-rmse": 1 / (r + 1)} for r in range(start, end)],
        [random.Random(start + lineage).randbytes(500 * (end - start))],
    )


def store(tmp_path, fingerprint="ours", keep=2):
    return CheckpointFiles(Folder(str(tmp_path)), fingerprint, keep)


def grow(checkpoints, segments, rounds):
    """Saves after every round, and returns the bytes written."""
    written = 0
    for start in range(segments[-1].end if segments else 0, rounds):
        segments.append(segment(start, start + 1))
        written += checkpoints.save(list(segments))
    return written


def test_the_cost_of_saving_every_round_is_linear(tmp_path):
    short, long = (grow(store(tmp_path / str(rounds)), [], rounds) for rounds in (32, 256))
    assert long / short < 1.1 * 256 / 32


def test_only_the_newest_full_checkpoints_and_their_increments_are_kept(tmp_path):
    grow(store(tmp_path), [], 9)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "round-00000004.zip",
        "round-00000005-after-00000004.zip",
        "round-00000006-after-00000005.zip",
        "round-00000007-after-00000006.zip",
        "round-00000008.zip",
        "round-00000009-after-00000008.zip",
    ]


@pytest.mark.parametrize("seed", range(25))
def test_any_damage_falls_back_to_the_rounds_before_it_and_saving_goes_on(tmp_path, seed):
    seeded, segments = random.Random(seed), []
    grow(store(tmp_path), segments, 20)
    victim = seeded.choice([path for path in sorted(tmp_path.iterdir()) if path.name >= "round-00000016"])
    data = bytearray(victim.read_bytes())
    middle = seeded.randrange(len(data) // 3, len(data) // 2)
    data[middle] ^= 1
    victim.write_bytes(seeded.choice([b"", data[:middle], data]))

    resumed = store(tmp_path)
    loaded = resumed.load()
    assert loaded == segments[: int(victim.name[6:14]) - 1]
    assert resumed.damaged == [victim.name]
    grow(resumed, loaded, 24)
    assert store(tmp_path).load() == loaded


def test_an_increment_of_another_lineage_or_job_is_not_taken(tmp_path):
    first = store(tmp_path)
    first.save([base := segment(0, 10)])
    first.save([base, segment(10, 12)])
    store(tmp_path).save([other := segment(0, 10, lineage=1)])
    assert store(tmp_path).load() == [other]
    assert store(tmp_path, fingerprint="theirs").load() == []


def test_the_journal_takes_only_what_continues_or_replaces_it():
    journal = Journal([segment(0, 5)])
    for offered, round_ in [((7, 9), 5), ((5, 8), 8), ((5, 8), 8), ((5, 9), 8), ((0, 6), 8), ((0, 9), 9)]:
        journal.add(segment(*offered))
        assert journal.round == round_
    assert journal.segments == [segment(0, 9)]
    with pytest.raises(JobError, match="different models after round 9"):
        journal.add(segment(0, 9, lineage=1))


def test_an_archive_is_format_1_to_any_reader_of_zip_files():
    segments = [segment(0, 200), segment(200, 201)]
    with zipfile.ZipFile(io.BytesIO(pack(segments, after=None))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    index = json.loads(members.pop("index.json"))
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    assert index == {"after": None, "segments": digests}
    line, _, model = members["rounds-0-200"].partition(b"\n")
    assert json.loads(line) == {"start": 0, "history": segments[0].history, "ranks": 0}
    assert model == b"".join(segments[0].model()) == random.Random(0).randbytes(100_000)


def test_all_ranks_share_one_archive_of_the_newest_rounds(tmp_path):
    writer, segments = (
        CheckpointWriter(store(tmp_path), threading.RLock(), lambda: None),
        [segment(0, 2), segment(2, 3)],
    )
    assert unpack(writer.archive())[0] == []
    for count, new in enumerate(segments, 1):
        writer.add(new)
        assert unpack(writer.archive())[0] == segments[:count]
        assert writer.archive() is writer.archive()
