{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "xgbjob.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "xgbjob.labels" . | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "xgbjob.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      authorization:
        credentials: {name: {{ include "xgbjob.metricsSecret" . }}, key: token}
      # Without this, a job's `namespace` is renamed to exported_namespace, and the operator's takes its place.
      honorLabels: true
{{- end }}
