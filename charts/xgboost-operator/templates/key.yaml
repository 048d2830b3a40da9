{{- /* Each job's token derives from this key, so a new key has the pods of running jobs replaced. */}}
{{- if not .Values.tokenKey.existingSecret }}
{{- $name := include "xgbjob.keySecret" . }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "xgbjob.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
data:
  key: {{ dig "data" "key" (randAlphaNum 48 | b64enc) $existing | quote }}
{{- end }}
