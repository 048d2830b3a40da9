"""The shell program that starts a script passes every text on as it is."""

import json
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.runtime.jobs import eventually, is_alive
from xgbjob_worker.kinds.script.launcher import Launcher

TEXT = st.text(st.sampled_from(" \t\n\\'\"`$;*#=-a\x01\x7f\x81é☃")) | st.text(
    st.characters(codec="utf-8", min_codepoint=1)
)
ECHO = "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ['PLAIN'], os.environ['SM_HP_A-B']]))"


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    return Launcher(tmp_path_factory.mktemp("launcher"), beside=False)


def finish(launcher, command, variables):
    lines = []
    process = launcher.start(command, variables, lines.append)
    eventually(lambda: process.code is not None)
    launcher.stop(60)
    return process.code, "".join(lines)


@settings(derandomize=True, deadline=None, database=None, max_examples=15)
@given(st.lists(TEXT, max_size=5), TEXT)
@example(["", "\n", "$(exit)", "`exit`", "a\\\nb\n\n", "start 0 x", "-n"], " *\n")
def test_arguments_and_variables_arrive_unchanged(launcher, arguments, value):
    command = [sys.executable, "-IS", "-X", "utf8", "-c", ECHO, *arguments]
    code, printed = finish(launcher, command, {"SM_HP_A-B": value, "PLAIN": value})
    assert (code, json.loads(printed)) == (0, [arguments, value, value])


def test_a_missing_program_is_named(launcher):
    code, printed = finish(launcher, ["no-such-program"], {})
    assert code == 127
    assert "no-such-program" in printed


def test_signals_reach_a_process_group_that_the_script_made(launcher):
    lines = []
    stubborn = "trap 'echo asked' TERM; echo $$; while :; do sleep 0.05; done"
    launcher.start(["sh", "-c", 'timeout 600 sh -c "$0"; exit', stubborn], {}, lines.append)
    eventually(lambda: lines)
    launcher.stop(0, lambda: eventually(lambda: "asked" in lines))
    eventually(lambda: not is_alive(int(lines[0])))
