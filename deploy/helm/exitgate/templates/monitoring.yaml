{{- if .Values.serviceMonitor.enabled }}
{{- range $component := list "proxy" "worker" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "exitgate.name" $ }}-{{ $component }}-admin
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "exitgate.labels" (list $ "admin") | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # The metrics of a pod that is not ready say why.
  selector: {{- include "exitgate.selector" (list $ $component) | nindent 4 }}
  ports:
    - {name: admin, port: 9464, targetPort: admin}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "exitgate.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "exitgate.labels" (list . "admin") | fromYaml | merge (deepCopy .Values.serviceMonitor.labels) | toJson }}
spec:
  selector:
    matchLabels: {{- include "exitgate.selector" (list . "admin") | nindent 6 }}
  endpoints:
    - {port: admin, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
