{{- $noSidecar := include "xgbjob.noSidecar" . | fromYaml }}
{{- /* A file from the pod's own annotation: a change rolls the pods, and no `$(NAME)` in it is expanded. */}}
{{- $defaults := dict "xgbjob.dev/job-defaults" (.Values.jobs.defaults | default dict | toJson) }}
{{- $gpuImage := ternary "xgbjob-worker-gpu-cuda12" "xgbjob-worker-gpu" (eq (int .Values.workerImages.cuda) 12) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "xgbjob.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "xgbjob.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "xgbjob.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "xgbjob.labels" . | fromYaml) .Values.podLabels $noSidecar.labels | toJson }}
      annotations: {{ merge $defaults .Values.podAnnotations $noSidecar.annotations | toJson }}
    spec:
      serviceAccountName: {{ include "xgbjob.name" . }}
      {{- include "xgbjob.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "xgbjob.selector" . | nindent 14 }}
      containers:
        - name: operator
          {{- include "xgbjob.container" . | nindent 10 }}
          args:
            - --cpu-image={{ include "xgbjob.image" (list . .Values.workerImages.cpu "xgbjob-worker") }}
            - --gpu-image={{ include "xgbjob.image" (list . .Values.workerImages.gpu $gpuImage) }}
            - --federated-image={{ include "xgbjob.image" (list . .Values.workerImages.federated "xgbjob-worker-federated") }}
            - --image-pull-policy={{ .Values.imagePullPolicy }}
            {{- range .Values.imagePullSecrets }}
            - --image-pull-secret={{ .name }}
            {{- end }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- with .Values.jobs.gpuRuntimeClass }}
            - --gpu-runtime-class={{ . }}
            {{- end }}
            {{- if not .Values.jobs.networkPolicy }}
            - --no-network-policy
            {{- end }}
            - --coscheduler={{ .Values.jobs.coscheduler }}
            - --job-defaults-file=/etc/xgbjob-defaults/defaults.json
            {{- if .Values.clusterAssignsIds }}
            - --cluster-assigns-ids
            {{- end }}
            - --key-file=/etc/xgbjob/key
            - --metrics-token-file=/etc/xgbjob-metrics/token
            {{- /* `helm upgrade --reuse-values` brings no defaults for newer values. */}}
            {{- if not (dig "trustLocalhost" true (.Values.metrics | default dict)) }}
            - --no-metrics-trust-localhost
            {{- end }}
            {{- range include "xgbjob.jobLabels" . | fromYaml }}
            - --metrics-job-label={{ . }}
            {{- end }}
            - --lease={{ .Release.Namespace }}/{{ include "xgbjob.name" . }}
            - --identity=$(POD_NAME)
            - --own-namespace={{ .Release.Namespace }}
            {{- range $label, $value := include "xgbjob.selector" . | fromYaml }}
            - --own-label={{ $label }}={{ $value }}
            {{- end }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
          volumeMounts:
            - {name: key, mountPath: /etc/xgbjob, readOnly: true}
            - {name: defaults, mountPath: /etc/xgbjob-defaults, readOnly: true}
            - {name: metrics, mountPath: /etc/xgbjob-metrics, readOnly: true}
      volumes:
        - name: key
          secret:
            secretName: {{ include "xgbjob.keySecret" . | quote }}
        - name: defaults
          downwardAPI:
            items:
              - {path: defaults.json, fieldRef: {fieldPath: "metadata.annotations['xgbjob.dev/job-defaults']"}}
        - {{- include "xgbjob.metricsVolume" . | nindent 10 }}
