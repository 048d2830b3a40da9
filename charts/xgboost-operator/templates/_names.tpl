{{- define "xgbjob.name" -}}
{{ .Release.Name | trimSuffix "-operator" | trunc 44 | trimSuffix "-" }}-operator
{{- end }}

{{/* For objects outside the release's namespace, where a release of the same name may have its own. */}}
{{- define "xgbjob.clusterName" -}}
xgbjob:{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{- define "xgbjob.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "xgbjob.labels" -}}
{{ include "xgbjob.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list: the root context, an image's values, and its name in the registry. */}}
{{- define "xgbjob.image" -}}
{{- $root := index . 0 }}{{ $image := index . 1 -}}
{{ $image.repository | default (printf "%s/%s" $root.Values.registry (index . 2)) }}:
{{- $image.tag | default $root.Chart.AppVersion }}
{{- end }}

{{- define "xgbjob.keySecret" -}}
{{ .Values.tokenKey.existingSecret | default (printf "%s-key" (include "xgbjob.name" .)) }}
{{- end }}

{{/* Two names, since a Secret cannot change its type. */}}
{{- define "xgbjob.metricsSecret" -}}
{{ include "xgbjob.name" . }}-{{ ternary "metrics" "scraper" (empty .Values.tokenKey.existingSecret) }}
{{- end }}

{{/* `metrics.jobLabels`, by the names that the operator gives them in series. */}}
{{- define "xgbjob.jobLabels" -}}
{{- $chosen := dict }}
{{- range $key := dig "jobLabels" list (.Values.metrics | default dict) }}
{{- $words := regexReplaceAll "([a-z0-9])([A-Z])" (regexReplaceAll "[^A-Za-z0-9_]" $key "_") "${1}_${2}" }}
{{- $name := printf "label_%s" (lower $words) }}
{{- if hasKey $chosen $name }}
{{- fail (printf "metrics.jobLabels: %s and %s would both be called %s" (get $chosen $name) $key $name) }}
{{- end }}
{{- $_ := set $chosen $name $key }}
{{- end }}
{{- toJson $chosen }}
{{- end }}
