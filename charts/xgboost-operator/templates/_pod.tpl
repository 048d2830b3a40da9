{{/* What the operator's pods and the test's share. Both pass the restricted Pod Security level. */}}
{{- define "xgbjob.pod" -}}
enableServiceLinks: false
{{- /* It names no ids, so they are the image's, or those that the cluster assigns. */}}
{{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
securityContext: {{ mergeOverwrite $restricted (.Values.podSecurityContext | default dict) | toJson }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $.Values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "xgbjob.container" -}}
image: {{ include "xgbjob.image" (list . .Values.image "xgbjob-operator") | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Optional, so that jobs never wait for it. Without it no token is accepted. */}}
{{- define "xgbjob.metricsVolume" -}}
name: metrics
secret:
  secretName: {{ include "xgbjob.metricsSecret" . }}
  items: [{key: token, path: token}]
  optional: true
{{- end }}

{{/* A mesh's sidecar could pass any caller on from localhost, which /metrics trusts. */}}
{{- define "xgbjob.noSidecar" -}}
labels: {sidecar.istio.io/inject: "false", kuma.io/sidecar-injection: disabled}
annotations: {linkerd.io/inject: disabled, consul.hashicorp.com/connect-inject: "false"}
{{- end }}
