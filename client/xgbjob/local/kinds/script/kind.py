"""Gives a script the code and the environment that it would have in a pod."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from xgbjob.local.kinds.base import LocalKind, Reachable
from xgbjob.local.kinds.script.config_map import with_local_source
from xgbjob_api.protocol import script_env
from xgbjob_api.spec import JobSpec


class LocalScriptKind(LocalKind):
    """A job that runs the user's own program."""

    shows_worker_output = True

    def localize(self, spec: JobSpec, reachable: Reachable) -> JobSpec:
        return spec.replace(script=with_local_source(self.manifest, self.scratch / "code"))

    def environment(self, literals: Mapping[str, str]) -> dict[str, str]:
        """Returns the prefixed copy of each variable of `spec.env`, and a PATH whose `python` has XGBoost."""
        given = {**os.environ, **literals}
        named = (str(each.get("name")) for each in self.manifest.job.spec.env or [])
        variables = {script_env.PREFIX + name: given[name] for name in named if name in given}
        if "PATH" not in literals:
            variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        return variables
