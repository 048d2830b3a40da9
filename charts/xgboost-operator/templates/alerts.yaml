{{- /*
A job's series come from whichever replica leads, so every rule aggregates the `pod` label away, and
none may fire or reset because the leader changed.
*/}}
{{- if .Values.alerts.enabled }}
{{- $served := printf "namespace=~%q" (join "|" .Values.namespaces | default ".+") }}
{{- $job := "{{ $labels.namespace }}/{{ $labels.name }}" }}
{{- $describe := "kubectl describe xgbjob -n {{ $labels.namespace }} {{ $labels.name }}" }}
{{- $running := printf `xgbjob_job_phase{ %s, phase="Running" }` $served }}
{{- $stalled := printf "%vm" .Values.alerts.stalledMinutes }}
{{- $failed := .Values.alerts.failedMinutes | default 15 }}
{{- $failure := concat (list "namespace" "name" "reason") (include "xgbjob.jobLabels" . | fromYaml | keys | sortAlpha) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "xgbjob.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "xgbjob.labels" . | fromYaml) .Values.alerts.labels | toJson }}
spec:
  groups:
    - name: xgbjob
      rules:
        - alert: XGBoostJobFailed
          expr: |
            time() - max by ({{ join ", " $failure }}) (
              last_over_time(xgbjob_job_failure_timestamp_seconds{ {{ $served }} }[{{ $failed }}m])
            ) < {{ $failed }} * 60
          labels: {severity: warning}
          annotations:
            summary: "{{ $job }} has failed: {{ "{{ $labels.reason }}" }}"
            description: "See xgbjob logs -n {{ "{{ $labels.namespace }} {{ $labels.name }}" }}, and {{ $describe }}"
        - alert: XGBoostJobStalled
          expr: |
            max by (namespace, name) (max_over_time(xgbjob_job_all_rounds[{{ $stalled }}]))
              == min by (namespace, name) (min_over_time(xgbjob_job_all_rounds[{{ $stalled }}]))
            and min by (namespace, name) (min_over_time({{ $running }}[{{ $stalled }}])) == 1
            and max by (namespace, name) ({{ $running }} offset {{ $stalled }}) == 1
            and max by (namespace, name) (last_over_time(xgbjob_job_rounds[1m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "{{ $job }} has finished no round for {{ $stalled }}"
            description: "See its workers' logs, and {{ $describe }}"
        - alert: XGBoostJobCheckpointStale
          expr: |
            time() - (
              max by (namespace, name) (last_over_time(xgbjob_job_last_checkpoint_timestamp_seconds[1m]))
                > max by (namespace, name) (last_over_time(xgbjob_job_start_timestamp_seconds[1m]))
              or max by (namespace, name) (last_over_time(xgbjob_job_start_timestamp_seconds[1m]))
            ) > {{ .Values.alerts.staleCheckpointMinutes }} * 60
            and min by (namespace, name) (min_over_time({{ $running }}[1m])) == 1
            and max by (namespace, name) (last_over_time(xgbjob_job_rounds[1m])) > 0
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: "{{ $job }} has written no checkpoint for {{ .Values.alerts.staleCheckpointMinutes }}m"
            description: "Its volume may be full. See the CheckpointHealthy condition in {{ $describe }}"
        - alert: XGBoostJobRestarting
          expr: |
            max by (namespace, name) (last_over_time(xgbjob_job_restarts_total{ {{ $served }} }[1m]))
              - min by (namespace, name) (min_over_time(xgbjob_job_restarts_total[1h]))
              >= {{ .Values.alerts.restartsPerHour }}
          labels: {severity: warning}
          annotations:
            summary: "{{ $job }} has recovered {{ "{{ $value }}" }} times in the last hour"
            description: "The events name each cause: {{ $describe }}"
        - alert: XGBoostJobPendingTooLong
          expr: |
            max by (namespace, name) (max_over_time(xgbjob_job_phase{ {{ $served }}, phase=~"Pending|Recovering" }[1m])) == 1
          for: {{ .Values.alerts.pendingMinutes }}m
          labels: {severity: warning}
          annotations:
            summary: "{{ $job }} has waited to start or to recover for {{ .Values.alerts.pendingMinutes }}m"
            description: "status.reason says for what: {{ $describe }}"
        - alert: XGBoostCronJobNotSucceeding
          expr: |
            (
              min by (namespace, name) (last_over_time(xgbjob_cronjob_periods_without_success{ {{ $served }} }[1m]))
                >= {{ .Values.alerts.periodsWithoutSuccess | default 1 }}
              or max by (namespace, name) (last_over_time(xgbjob_cronjob_valid{ {{ $served }} }[1m])) == 0
            )
            unless max by (namespace, name) (last_over_time(xgbjob_cronjob_suspended[1m])) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "The schedule {{ $job }} has had no success for too long"
            description: "See its jobs, and kubectl describe xgbcron -n {{ "{{ $labels.namespace }} {{ $labels.name }}" }}"
        - alert: XGBoostOperatorHasNoLeader
          expr: |
            absent(xgbjob_operator_leader{job="{{ include "xgbjob.name" . }}", namespace="{{ .Release.Namespace }}"} == 1)
          for: 2m
          labels: {severity: critical, namespace: {{ .Release.Namespace | quote }}}
          annotations:
            summary: "No replica of {{ include "xgbjob.name" . }} leads"
            description: "Running jobs go on, but none starts and no lost pod is replaced. See kubectl logs -n {{ .Release.Namespace }} deployment/{{ include "xgbjob.name" . }}"
{{- end }}
