apiVersion: v1
kind: Pod
metadata:
  name: {{ include "xgbjob.name" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels: {sidecar.istio.io/inject: "false"}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    linkerd.io/inject: disabled
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "xgbjob.pod" . | nindent 2 }}
  volumes:
    - {{- include "xgbjob.metricsVolume" . | nindent 6 }}
  containers:
    - name: test
      {{- include "xgbjob.container" . | nindent 6 }}
      volumeMounts: [{name: metrics, mountPath: /metrics, readOnly: true}]
      command:
        - python
        - -c
        - |
          import socket, sys, time, urllib.request

          def leads(address):
              host = f"[{address}]" if ":" in address else address
              headers = {"Authorization": f"Bearer {open('/metrics/token').read()}"}
              request = urllib.request.Request(f"http://{host}:8080/metrics", headers=headers)
              page = urllib.request.urlopen(request, timeout=10).read()
              return b"\nxgbjob_operator_leader 1" in page

          deadline = time.monotonic() + 90
          while time.monotonic() < deadline:
              try:
                  ready = {entry[4][0] for entry in socket.getaddrinfo("{{ include "xgbjob.name" . }}", 8080)}
                  leaders = sum(map(leads, ready))
                  print(f"{len(ready)} ready, {leaders} leading")
                  if leaders == 1:
                      sys.exit()
              except OSError as error:
                  print(error)
              time.sleep(2)
          sys.exit("no ready replica of the operator leads")
