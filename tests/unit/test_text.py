"""Users' text is shown with its control characters escaped, wherever it leaves us."""

import json
import logging
import unicodedata
from datetime import UTC, datetime

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.lifecycle.world import working
from xgbjob import JobFailed, Run, XgbjobError
from xgbjob.cli import main
from xgbjob.cluster.logs import Line
from xgbjob.display import Display, summary
from xgbjob.errors import RemoteTraceback
from xgbjob_api.protocol.report import Report
from xgbjob_api.status import JobStatus
from xgbjob_api.text import PrintableFormatter, printable, printable_lines
from xgbjob_operator.status import events
from xgbjob_worker.errors import JobError

NAME = "a\x1b]0;title\x07\x9b2J\x7f\u202evsc\r.é"
SHOWN = r"a\x1b]0;title\x07\x9b2J\x7f\u202evsc\r.é"
BIDI = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def controls(text):
    """By Unicode's own tables."""
    return {
        each
        for each in text
        if unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp")
        or unicodedata.bidirectional(each) in BIDI
        or each in "\u200e\u200f\u061c"
    }


def assert_shown(text, times=1):
    assert (controls(text) - {"\n"}, text.count(SHOWN)) == (set(), times)


def test_every_control_character_is_escaped_and_no_other():
    for character in map(chr, range(0x10000)):
        assert printable(character) == (ascii(character)[1:-1] if controls(character) else character)
    assert printable_lines("a\tb\n\x00👩‍🔬") == "a\tb\n\\x00👩‍🔬"


@given(st.text(st.sampled_from(f"{NAME}\\\n\t") | st.characters()))
def test_escaping_twice_changes_nothing(text):
    assert printable(printable_lines(text)) == printable(printable(text)) == printable(text)


def hear(world, **report):
    """As from a tracker that escapes nothing."""
    return world.see(report=Report.model_validate_json(json.dumps(report))).settle().status


def test_a_report_reaches_status_and_events_escaped_but_for_its_locations():
    world = working()
    job, rank = world.job, {"rank": 0, "index": 0, "attempt": 0, "pid": 1, "device": NAME}
    texts = {"metrics": {NAME: 1}, "watched": NAME, "positiveClass": NAME, "checkpointError": NAME}
    status = hear(world, stage="Succeeded", warnings=[f"{NAME}\n"], ranks=[rank], output=NAME, **texts)

    assert (status.metrics, status.watched, status.warnings) == ({SHOWN: 1}, f"{SHOWN}=1", [f"{SHOWN}\\n"])
    assert status.positive_class == status.workers[0].device == status.conditions[-1].message == SHOWN
    assert status.output == NAME
    assert_shown(" ".join(event["message"] for event in events.between(job, status, datetime.now(UTC))), 3)
    assert_shown(summary("job", status), 3)


@pytest.mark.parametrize(("reason", "line_break"), [("DataNotFound", "\\n"), ("ScriptFailed", "\n")])
def test_only_a_program_s_own_words_keep_their_lines(reason, line_break):
    status = hear(working(), stage="Failed", failure={"reason": reason, "message": f"{NAME}\nsucceeded"})
    assert status.message == f"{SHOWN}{line_break}succeeded"


def test_a_crashed_pod_s_last_words_are_escaped():
    status = working().exit("worker-1", 1, message=NAME).decide().status
    assert_shown(f"{status.message} {status.ledger.recovery.message}", 2)


def test_the_client_escapes_what_an_older_operator_has_stored(capsys):
    stored = {"phase": "Recovering", "reason": "Crashed", "message": NAME, "warnings": [NAME]}
    status = JobStatus.model_validate(stored | {"watched": NAME, "progress": {"round": 1, "rounds": 2}})
    with Display("job") as display:
        display.show(status)
        display.say(NAME)
    assert_shown(capsys.readouterr().err, 4)
    for told in (
        JobFailed("job", status),
        XgbjobError(NAME),
        RemoteTraceback(NAME),
        Line("", "tracker", NAME),
    ):
        assert_shown(str(told))


def test_a_file_name_that_is_not_utf_8_can_be_reported():
    name = b"caf\xe9\n.csv".decode(errors="surrogateescape")
    assert (
        json.loads(JobError("InvalidData", name).failure.model_dump_json())["message"] == r"caf\udce9\n.csv"
    )


@pytest.mark.parametrize(("logger", "line_break"), [("xgbjob_worker.rank.rank", "\\n"), ("root", "\n")])
def test_logs_are_escaped_with_their_tracebacks(logger, line_break):
    error = ValueError(NAME)
    record = logging.LogRecord(logger, logging.ERROR, "", 0, "%s\nnext", (NAME,), (ValueError, error, None))
    written = PrintableFormatter(logging.Formatter()).format(record)
    assert written == f"{SHOWN}{line_break}next\nValueError: {SHOWN}"


def test_commands_escape_a_manifest_s_keys_and_their_own_arguments(tmp_path, monkeypatch):
    def xgbjob(*arguments, stdin=None):
        return CliRunner().invoke(main, arguments, stdin, color=True).output

    job = {"apiVersion": "xgbjob.dev/v1alpha1", "kind": "XGBoostJob", "metadata": {"name": "job"}}
    assert_shown(xgbjob("validate", "-", stdin=yaml.safe_dump(job | {"spec": {NAME: 1}})))
    assert_shown(xgbjob("validate", NAME))
    assert_shown(xgbjob("run", "-", "--claim", f"rows={NAME}"))

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    run = Run(NAME, "first", local=True)
    run.log_metric(NAME, 1)
    assert_shown(repr(run))
    assert_shown(xgbjob("runs", "--local", "other"))
    assert (
        controls(xgbjob("runs", "--local"))
        == controls(listed := xgbjob("runs", "--local", "--json"))
        == {"\n"}
    )
    assert json.loads(listed)["experiment"] == NAME


def test_a_converted_manifest_is_escaped_and_means_the_same():
    container = {"name": "xgboost", "image": "mine", "command": ["echo", NAME, "\u202e", "one\n\u2066two"]}
    replicas = {"Master": {"replicas": 1, "template": {"spec": {"containers": [container]}}}}
    theirs = {"apiVersion": "kubeflow.org/v1", "kind": "XGBoostJob", "metadata": {"name": "job"}}
    theirs["spec"] = {"xgbReplicaSpecs": replicas, NAME: 1}
    result = CliRunner().invoke(main, ["convert", "-"], yaml.safe_dump(theirs), color=True)
    assert controls(result.output) == {"\n"}
    assert yaml.safe_load(result.stdout)["spec"]["script"]["command"] == container["command"]
