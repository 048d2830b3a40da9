"""Reads and checks manifests, and converts Kubeflow's. Nothing here needs a cluster."""

from xgbjob.manifest.loading import Manifest, Source, load

__all__ = ["Manifest", "Source", "load"]
