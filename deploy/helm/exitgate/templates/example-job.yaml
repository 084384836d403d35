apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "exitgate.name" . }}-example
  namespace: {{ first .Values.sandbox.namespaces | quote }}
  labels: {{- include "exitgate.labels" (list . "sandbox") | nindent 4 }}
  annotations: {helm.sh/hook: test}
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template: {{- include "exitgate.sandbox" . | nindent 4 }}
