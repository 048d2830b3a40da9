{{- /*
The bearer token for /metrics. A chart that is only rendered cannot find its earlier token, and would make
another at each sync. There Kubernetes fills in the Secret, for an account that is bound to no role.
*/}}
{{- $name := include "xgbjob.metricsSecret" . }}
{{- if .Values.tokenKey.existingSecret }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "xgbjob.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "xgbjob.labels" . | nindent 4 }}
{{- if .Values.tokenKey.existingSecret }}
  annotations: {kubernetes.io/service-account.name: {{ $name }}}
type: kubernetes.io/service-account-token
{{- else }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) (lookup "v1" "Secret" .Release.Namespace $name) | quote }}
{{- end }}
