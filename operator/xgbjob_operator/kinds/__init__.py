"""The kinds of job. A new one is a folder here with a `JobKind`, and an entry in `KINDS`."""

from xgbjob_operator.job_kind import JobKind
from xgbjob_operator.kinds.builtin import BuiltinKind
from xgbjob_operator.kinds.federated import FederatedKind
from xgbjob_operator.kinds.function import FunctionKind
from xgbjob_operator.kinds.script import ScriptKind
from xgbjob_operator.kube import Body

KINDS: tuple[JobKind, ...] = (BuiltinKind(), ScriptKind(), FunctionKind(), FederatedKind())


def container_state(pod: Body) -> Body | None:
    """The container state that some kind says speaks for this pod."""
    return next((state for kind in KINDS if (state := kind.container_state(pod)) is not None), None)
