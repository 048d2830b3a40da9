"""Which of a job's labels the objects that it makes inherit: all but those that some controller acts on."""

from collections.abc import Mapping

_WITHHELD_DOMAINS = (
    "xgbjob.dev",
    # Kubernetes' own controllers, ApplySets, Kueue and the gang schedulers. Argo CD and Helm know
    # their objects by app.kubernetes.io/instance and managed-by.
    "kubernetes.io",
    "k8s.io",
    "x-k8s.io",
    "volcano.sh",
    # What deploys a job or runs it as a step would take its children for its own, and prune or track them.
    "argoproj.io",
    "helm.sh",
    "fluxcd.io",
    "k14s.io",
    "cattle.io",
    "configmanagement.gke.io",
    "configsync.gke.io",
    "kubeflow.org",
    "tekton.dev",
    # Service meshes.
    "istio.io",
    "linkerd.io",
    "kuma.io",
    "consul.hashicorp.com",
)
_WITHHELD_KEYS = {"controller-uid", "job-name", "pod-template-hash", "controller-revision-hash"}
_DESCRIPTIVE_KEYS = {f"app.kubernetes.io/{name}" for name in ("name", "component", "part-of", "version")}


def inherited(labels: Mapping[str, str] | None) -> dict[str, str]:
    """The labels that a job with these passes on."""
    return {key: value for key, value in (labels or {}).items() if not _is_withheld(key)}


def _is_withheld(key: str) -> bool:
    prefix = key.rpartition("/")[0]
    reserved = any(f".{prefix}".endswith(f".{domain}") for domain in _WITHHELD_DOMAINS)
    return key in _WITHHELD_KEYS or (reserved and key not in _DESCRIPTIVE_KEYS)
