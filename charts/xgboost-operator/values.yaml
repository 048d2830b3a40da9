# Where `make images REGISTRY=...` pushed the images. An image's own `repository` overrides it.
registry: localhost

# An empty tag means the chart's appVersion.
image: {repository: "", tag: ""}
workerImages:
  # The CUDA of the GPU image: 13 needs driver 580 or later on the nodes, and 12 needs 525.
  cuda: 13
  cpu: {repository: "", tag: ""}
  gpu: {repository: "", tag: ""}
  federated: {repository: "", tag: ""}
imagePullPolicy: IfNotPresent
# For the operator and for job pods, so each must exist in the jobs' namespaces too: [{name: regcred}]
imagePullSecrets: []

# The namespaces to serve, with a Role in each. Empty: all of them, with a ClusterRole.
namespaces: []

crds:
  # Turn this off for all but one release in a cluster.
  install: true

rbac:
  # Adds XGBoostJobs to the built-in view, edit and admin roles.
  aggregate: true

tokenKey:
  # A Secret whose item `key` holds 16 or more random bytes. Needed where the chart is only rendered, as by
  # Argo CD. Empty: the chart makes one, and keeps it.
  existingSecret: ""

# Leaves the user and group ids of every pod to the cluster. OpenShift needs this.
clusterAssignsIds: false

jobs:
  # A partial spec that lies under every new job's, such as {runPolicy: {ttlSecondsAfterFinished: 86400}}.
  defaults: {}
  networkPolicy: true
  # Lets the operator read Workloads, and mark a pod on a dead node as failed. Turn it off if you have no Kueue.
  kueue: true
  gpuRuntimeClass: ""
  # The scheduler of jobs with `scheduling.gang: coscheduling`.
  coscheduler: scheduler-plugins-scheduler

log: {format: text, level: info}

replicas: 2
podDisruptionBudget: {enabled: true}
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}
podAnnotations: {}
podLabels: {}
podSecurityContext: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

metrics:
  # /metrics needs a token, but not through `kubectl port-forward`. Turn this off if you give the operator's pods a
  # proxy that passes other callers on from 127.0.0.1.
  trustLocalhost: true
  # Labels of jobs that their series of cost and failure get too: [cost-centre] gives label_cost_centre. At most 10.
  jobLabels: []

# These two need the Prometheus Operator's CRDs. `labels` are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s
alerts:
  enabled: false
  labels: {}
  failedMinutes: 15
  stalledMinutes: 15
  staleCheckpointMinutes: 30
  pendingMinutes: 30
  restartsPerHour: 3
  periodsWithoutSuccess: 1

# ConfigMaps for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  # Empty: the release's.
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}
