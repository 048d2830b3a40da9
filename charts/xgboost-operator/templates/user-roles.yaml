{{- /* Kubernetes folds view into edit, and edit into admin. None of them may write the status of a job or a schedule. */}}
{{- if .Values.rbac.aggregate }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "xgbjob.clusterName" . }}:view
  labels:
    {{- include "xgbjob.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [xgbjob.dev]
    resources: [xgboostjobs, xgboostjobs/status, xgboostjobs/scale, xgboostcronjobs, xgboostcronjobs/status, xgboostruns]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "xgbjob.clusterName" . }}:edit
  labels:
    {{- include "xgbjob.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [xgbjob.dev], resources: [xgboostjobs, xgboostcronjobs, xgboostruns], verbs: [create, update, patch, delete, deletecollection]}
  - {apiGroups: [xgbjob.dev], resources: [xgboostjobs/scale], verbs: [update, patch]}
{{- end }}
