{{- $name := include "xgbjob.name" . }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "xgbjob.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "xgbjob.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: [{{ $name }}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "xgbjob.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-lease}
subjects: {{ $subjects }}
{{- $kind := ternary "ClusterRole" "Role" (empty .Values.namespaces) }}
{{- range $namespace := .Values.namespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "xgbjob.clusterName" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "xgbjob.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [xgbjob.dev], resources: [xgboostjobs], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [xgbjob.dev], resources: [xgboostjobs/status, xgboostjobs/finalizers], verbs: [update]}
  - {apiGroups: [xgbjob.dev], resources: [xgboostcronjobs], verbs: [get, list, watch]}
  - {apiGroups: [xgbjob.dev], resources: [xgboostcronjobs/status], verbs: [update]}
  - {apiGroups: [xgbjob.dev], resources: [xgboostruns], verbs: [get, update]}
  - {apiGroups: [""], resources: [pods, services], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
  - {apiGroups: [""], resources: [secrets, configmaps, events], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  {{- if not $namespace }}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  {{- end }}
  {{- if $.Values.jobs.networkPolicy }}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create]}
  {{- end }}
  {{- /* `helm upgrade --reuse-values` brings no defaults for newer values. */}}
  {{- if dig "kueue" true $.Values.jobs }}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get]}
  {{- end }}
  - {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups], verbs: [create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "xgbjob.clusterName" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "xgbjob.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "xgbjob.clusterName" $ }}
subjects: {{ $subjects }}
{{- end }}
