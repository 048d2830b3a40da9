"""The one way to fork. Each case runs in a Python of its own, since pytest's is not fit to fork."""

import subprocess
import sys
import textwrap

import pytest

PREAMBLE = """
import os, signal, sys
from threading import Thread
from xgbjob_worker.process import Child, Children, call, replace_with
def die(): os.kill(os.getpid(), signal.SIGKILL)
"""


def python(program):
    """Returns only when every process that holds the program's output has ended."""
    command = [sys.executable, "-c", PREAMBLE + textwrap.dedent(program)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_children_end_with_the_codes_that_a_pod_would_show():
    done = python("""
        signal.signal(signal.SIGTERM, lambda *_: print("the parent's handler"))
        print("buffered once")
        programs = [lambda: None, lambda: 75, lambda: sys.exit(3), lambda: 1 / 0, die, signal.pause]
        children = Children(enumerate(map(Child, programs)))
        children[5].terminate()
        print([code for _, code in sorted(children.reap(block=True))])
    """)
    assert done.stdout == "buffered once\n[0, 75, 3, 1, 137, 143]\n"
    assert "ZeroDivisionError" in done.stderr


@pytest.mark.parametrize(
    "program",
    [
        "Child(signal.pause); die()",
        "Child(lambda: os.fork() and 1 or signal.pause(), session=True).wait()",
        """
        fresh = ["-c", "import os, signal; os.kill(os.getppid(), 9); signal.pause()"]
        Child(lambda: Thread(target=replace_with, args=(fresh, {})).start() or signal.pause()).wait()
        """,
    ],
    ids=["a child its parent", "a session its leader", "a replaced child its parent"],
)
def test_nothing_outlives(program):
    assert python(program).stderr == ""


def test_a_replaced_process_keeps_its_pid_and_none_of_its_files():
    done = python("""
        os.dup2(1, 50)
        fresh = "import os; print(os.getpid() == int(os.environ['PID']), os.path.exists('/dev/fd/50'))"
        replace_with(["-c", fresh], {"PID": str(os.getpid())})
    """)
    assert done.stdout == "True False\n"


def test_a_process_that_has_loaded_obstore_refuses_to_fork():
    done = python("""
        print(call(lambda: __import__("obstore").__name__))
        Child(lambda: print("still fit")).wait()
        import obstore
        Child(lambda: print("unfit")).wait()
    """)
    assert done.stdout == "obstore\nstill fit\n"
    assert "UnsafeForkError: Cannot fork a process that has loaded obstore" in done.stderr


def test_a_call_returns_raises_and_crashes_as_its_function_does():
    done = python("""
        print(len(call(lambda: bytes(1_000_000))))
        try:
            call(lambda: open("/absent"))
        except FileNotFoundError as error:
            print(error.filename)
        call(die)
    """)
    assert (done.stdout, done.returncode) == ("1000000\n/absent\n", 137)


def test_a_sigterm_waits_while_a_worker_turns_into_its_launcher(tmp_path):
    """Until Python has a handler for it, the first process of a container would never get it."""
    (tmp_path / "sitecustomize.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGTERM)")
    done = python(f"""
        from xgbjob_api.protocol.launch import WorkerLaunch
        from xgbjob_worker.commands.worker import become_launcher
        os.environ["PYTHONPATH"] = scratch = {str(tmp_path)!r}
        become_launcher(WorkerLaunch(token_file="", attempt=0, tracker_url="", index=0, scratch=scratch))
    """)
    assert (done.returncode, done.stderr) == (143, "")
