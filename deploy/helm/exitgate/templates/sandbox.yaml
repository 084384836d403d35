{{- range .Values.sandbox.namespaces }}
---
apiVersion: v1
kind: PodTemplate
metadata:
  name: {{ include "exitgate.name" $ }}-sandbox
  namespace: {{ quote . }}
  labels: {{- include "exitgate.labels" (list $ "sandbox") | nindent 4 }}
template: {{- include "exitgate.sandbox" $ | nindent 2 }}
{{- end }}
