"""Names with control characters, from a real job to all that `xgbjob run` prints."""

import pytest

from tests.runtime.jobs import run
from tests.unit.test_text import controls

NAME, SHOWN = "a\x1b[2J\u202e\x9b", r"a\x1b[2J\u202e\x9b"


@pytest.mark.parametrize(("name", "shown"), [(f"{NAME}\n", rf"{SHOWN}\n"), ("caf\udce9", "caf")])
def test_a_file_s_name_is_escaped_in_status_and_in_every_log(tmp_path, name, shown):
    (tmp_path / "rows").mkdir()
    (tmp_path / "rows" / f"{name}.parquet").write_bytes(b"PAR1 and no more")
    done = run({"data": {"train": "rows", "label": "y"}, "train": {"rounds": 1}}, tmp_path)
    assert (shown in done.failed(), controls(done.failed()), done.status["restarts"]) == (True, set(), 0)
    assert (shown in done.log, controls(done.log)) == (True, {"\n"})


def test_a_script_s_output_and_last_words_are_escaped(tmp_path):
    done = run({"script": {"command": ["sh", "-c", 'echo first; echo "$0"; exit 3', NAME]}}, tmp_path)
    assert done.failed("ScriptFailed").endswith(f"first\n{SHOWN}")
    assert (f"[worker-0] {SHOWN}\n" in done.log, controls(done.log)) == (True, {"\n"})
