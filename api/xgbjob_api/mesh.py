"""The labels and annotations that keep a service mesh out of a job's pods.

The operator's pods and the client's download pod all carry them.
"""

NO_MESH = {
    "labels": {
        "sidecar.istio.io/inject": "false",
        "istio.io/dataplane-mode": "none",
        "kuma.io/sidecar-injection": "disabled",
    },
    "annotations": {"linkerd.io/inject": "disabled", "consul.hashicorp.com/connect-inject": "false"},
}
