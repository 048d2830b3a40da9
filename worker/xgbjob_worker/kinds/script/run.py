"""Runs the script once on one worker, from restoring its checkpoints to the tracker's verdict."""

import contextlib
import itertools
import json
import os
import re
import signal
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from xgbjob_worker.kinds.script import conventions, sagemaker
from xgbjob_worker.kinds.script.conventions import ScriptContext
from xgbjob_worker.kinds.script.file_rpc import FileRpcServer
from xgbjob_worker.kinds.script.launcher import Launcher, Process
from xgbjob_worker.kinds.script.messages import Exit, ScriptHost, ScriptResult, Verdict
from xgbjob_worker.kinds.script.mirror import CheckpointMirror
from xgbjob_worker.kinds.script.script_log import ScriptLog
from xgbjob_worker.protocol import Activity
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.tracker_client import Interrupted, TrackerPeers, route
from xgbjob_worker.tracker.rabit import Rabit

POLL_SECONDS = 0.05
FAILURE_CHARACTERS = 1024
CONVENTIONS = {
    "xgboost": conventions.xgboost,
    "sagemaker": sagemaker.prepare,
    "kubeflow": conventions.kubeflow,
}
_AFTER_A_LOST_PEER = (128 + signal.SIGABRT, 128 + signal.SIGSEGV, 128 + signal.SIGPIPE)


class Killed(Exception):
    """One of this worker's processes died by a signal that we did not send."""

    def __init__(self, ended: Exit) -> None:
        self.ended = ended


class ScriptRun:
    """One start of the script on this worker, with the services that it needs meanwhile."""

    def __init__(
        self, context: ScriptContext, launcher: Launcher, group: ProcessGroup, checkpoint_seconds: int
    ) -> None:
        self.script_log = ScriptLog(
            context.script, group.progress, labelled=context.processes > 1, on_start=group.announce_start
        )
        self._context, self._launcher, self._group = context, launcher, group
        self._tracker = group.tracker.instructions.tracker
        self._mirror = CheckpointMirror(group.tracker, context.folders.checkpoints, checkpoint_seconds)
        self._services = contextlib.ExitStack()
        self._opened: Counter[int] = Counter()
        """How many communicators each rank has asked for."""
        self._communicators: list[tuple[dict[str, str | int], contextlib.ExitStack]] = []
        """How to join each, and how to stop its tracker."""
        self._gathers = itertools.count()
        self._over = False

    def run_to_success(self) -> ScriptResult:
        """Runs the script, and returns the round and metrics that the tracker has seen.

        Raises Killed, or Interrupted if all workers must start again.
        """
        verdict = None
        try:
            self._mirror.restore(self._wanted)
            hosts = self._gather(self._host().encode())  # So no script starts before all have restored.
            verdict = self._watch(self._start([ScriptHost.model_validate_json(host) for host in hosts]))
        finally:
            self._over = True
            self._launcher.stop(self._context.script.grace_period_seconds, None if verdict else self._abandon)
            self._mirror.finish()
            self._services.close()
            self.script_log.close(wait=verdict is not None)
        return verdict

    def gather_results(self, mine: ScriptResult) -> list[ScriptResult]:
        """Swaps this worker's result for those of all workers."""
        answers = TrackerPeers(
            self._group.tracker, self._group.rank, self._group.size, self._group.wanted
        ).gather(self._key("results"), mine.encode())
        return [ScriptResult.model_validate_json(answer) for answer in answers]

    def _wanted(self) -> bool:
        return self._group.wanted() and not self._over

    def _key(self, name: object) -> str:
        """A key for a gather that no other generation uses."""
        return f"{self._tracker}/{self._group.generation.number}/{name}"

    def _gather(self, mine: bytes) -> list[bytes]:
        exchange = TrackerPeers(self._group.tracker, self._group.rank, self._group.size, self._wanted)
        return exchange.gather(self._key(next(self._gathers)), mine)

    def _host(self) -> ScriptHost:
        """Describes this worker to the others. Worker 0 first opens what the convention has them meet at."""
        context, address = self._context, self._group.tracker.own_host
        assert address
        host = ScriptHost(address=address, port=context.script.port)
        if context.index == 0 and context.script.convention == "xgboost":
            return host.replace(rabit=self._start_rabit(self._group.size * context.processes, self._services))
        if context.index == 0 and context.script.convention == "kubeflow":
            return host.replace(port=_free_port(address, host.port))
        return host

    def _start_rabit(self, ranks: int, ending: contextlib.ExitStack) -> dict[str, str | int]:
        """Starts a rabit tracker that `ending` stops, and returns the arguments that join it.

        It runs here, not in the tracker's pod, since with several ranks XGBoost prints its scores through it.
        """

        def forward_lines() -> None:
            with os.fdopen(ours, encoding="utf-8", errors="replace") as lines:
                for line in lines:
                    self.script_log.add_line(None, re.sub(r"^\[\d\d:\d\d:\d\d\] ", "", line.rstrip("\n")))

        ours, theirs = os.pipe()
        reader = threading.Thread(target=forward_lines, daemon=True)
        reader.start()
        rabit = Rabit(str(self._group.tracker.own_host), ranks, theirs)
        os.close(theirs)
        ending.callback(reader.join)
        ending.callback(rabit.stop)
        return rabit.arguments

    def _start(self, hosts: list[ScriptHost]) -> dict[int, Process]:
        """Starts this worker's processes, and returns them by rank."""
        context, processes = self._context, {}
        services: dict[str, Callable[..., Any]]
        services = {"tracker": self._next_tracker, "communicator": self._communicator, "matrix": _matrix}
        self._services.callback(FileRpcServer(context.folders.rpc, services).close)
        for process in range(context.processes):
            variables = conventions.common_variables(context, process)
            variables |= CONVENTIONS[context.script.convention](context, hosts, process)
            rank = context.index * context.processes + process
            command = conventions.command(context.script, variables)
            processes[rank] = self._launcher.start(
                command, variables, partial(self.script_log.add_line, rank)
            )
        self.script_log.last_line_at = time.monotonic()
        self._group.progress.activity = Activity.BOOSTING
        self._mirror.follow()
        return processes

    def _next_tracker(self, _: Path, rank: int) -> dict[str, str | int]:
        """Answers `xgbjob_script.communicator`: the n-th calls of all ranks get the same rabit tracker."""
        number = self._opened[rank]
        self._opened[rank] += 1
        if number == len(self._communicators):
            if number >= 2:  # All ranks have joined the last one, and so have left the one before.
                self._communicators[number - 2][1].close()
            ending = self._services.enter_context(contextlib.ExitStack())
            ranks = self._group.size * self._context.processes
            mine = self._start_rabit(ranks, ending) if self._context.index == 0 else {}
            self._communicators.append((json.loads(self._gather(json.dumps(mine).encode())[0]), ending))
        return self._communicators[number][0]

    def _communicator(self, _: Path, has_data: bool, columns: int) -> dict[str, Any]:
        """Answers `rabit_run`, with one communicator among the hosts that have data."""
        index = self._context.index
        widths = self._gather(str(columns).encode() if has_data else b"")
        with_data = [host for host, width in enumerate(widths) if width]
        leads = len(with_data) > 1 and with_data[0] == index
        rabit = self._start_rabit(len(with_data), self._services) if leads else {}
        offered = self._gather(json.dumps(rabit).encode())
        return {
            "size": len(with_data),
            "columns": max((int(widths[host]) for host in with_data), default=0),
            "rank": with_data.index(index) if has_data else None,
            "rabit": json.loads(offered[with_data[0]]) if with_data else {},
        }

    def _watch(self, running: dict[int, Process]) -> ScriptResult:
        """Reports each process's exit, until the tracker has a verdict."""
        pool = ThreadPoolExecutor(1, "verdict")
        verdict = pool.submit(self._await_verdict)
        pool.shutdown(wait=False)
        while not verdict.done():
            self._group.check()
            for rank, process in list(running.items()):
                if process.code is not None:
                    del running[rank]
                    ended = self._describe(rank, process.code)
                    self._group.send_log()
                    if self._group.tracker.ask("exited", ended.encode(), wanted=self._wanted):
                        raise Killed(ended)
            time.sleep(POLL_SECONDS)
        if killed := verdict.result().killed:
            raise Killed(killed)
        return verdict.result().seen

    def _await_verdict(self) -> Verdict:
        while True:
            path = route("verdict", quiet=time.monotonic() - self.script_log.last_line_at)
            if answer := self._group.tracker.ask(path, wanted=self._wanted):
                return Verdict.model_validate_json(answer)

    def _describe(self, rank: int, code: int) -> Exit:
        detail = ""
        with contextlib.suppress(OSError), self._context.folders.failure.open(errors="replace") as file:
            detail = file.read(FAILURE_CHARACTERS).strip()
        return Exit(
            rank=rank,
            worker=self._context.index,
            code=code,
            detail=detail or self.script_log.last_lines(rank),
            lost_peer=(code < 128 or code in _AFTER_A_LOST_PEER) and self.script_log.lost_a_peer(rank),
        )

    def _abandon(self) -> None:
        """Ends the generation now, so that no peer's script is thought to have failed by itself."""
        link, number = self._group.tracker, self._group.generation.number
        with contextlib.suppress(Interrupted):
            link.ask(
                "abandon",
                wanted=lambda: (
                    link.instructions.tracker == self._tracker and link.instructions.ended < number
                ),
            )


def _matrix(question: Path, **arguments: Any) -> list[str]:
    """Answers `get_dmatrix`, with the paths of the parsed blocks."""
    from xgbjob_worker.kinds.script import matrices  # It loads Arrow, which most scripts have no use for.

    return matrices.parse(**arguments, folder=question.with_suffix(".blocks"))


def _free_port(address: str, preferred: int) -> int:
    """Returns the preferred port if it can be bound, or else another.

    XGBoost's tracker cannot listen on a port that the last start has only just left.
    """
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        try:
            probe.bind((address, preferred))
        except OSError:
            probe.bind((address, 0))
        return int(probe.getsockname()[1])
