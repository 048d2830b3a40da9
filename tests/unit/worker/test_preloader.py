"""What a rank does with a shard that it has read ahead."""

from types import SimpleNamespace

import pytest

from xgbjob_api.protocol.launch import WorkerLaunch
from xgbjob_worker.protocol import HeartbeatResponse, Place
from xgbjob_worker.rank.plugin import RankPlugin
from xgbjob_worker.rank.rank import Rank
from xgbjob_worker.rank.steps import Steps
from xgbjob_worker.rank.tracker_client import Interrupted


def test_it_is_freed_if_the_job_goes_back_to_its_size_before_the_rank_takes_it_up(tmp_path):
    (token := tmp_path / "token").write_text("token")
    launch = WorkerLaunch(
        token_file=str(token), tracker_url="http://127.0.0.1:0", index=0, attempt=0, scratch=str(tmp_path)
    )
    rank, shards = Rank(launch, 0, RankPlugin(launch, task_class=None)), ["for three ranks"]
    task = SimpleNamespace(context=SimpleNamespace(steps=Steps()), drop_preloaded=shards.clear)
    rank._work.loaded_for = held = Place(rank=0, world=2)
    rank._tracker.instructions = HeartbeatResponse(rank=0, world=2)
    with pytest.raises(Interrupted):
        rank._load(task, Place(rank=0, world=3))
    assert (shards, rank._work.loaded_for) == ([], held)
