{{- $worker := .Values.worker }}
{{- $self := list . "worker" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "exitgate.metadata" $self | nindent 2 }}
spec:
  {{- if not $worker.autoscaling.enabled }}
  replicas: {{ $worker.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "exitgate.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{ include "exitgate.podLabels" (list (include "exitgate.labels" $self) $worker) }}
      annotations: {{ toJson $worker.podAnnotations }}
    spec:
      {{- include "exitgate.pod" (dict "root" . "serviceLinks" (include "exitgate.store.byLink" .)) | nindent 6 }}
      {{- include "exitgate.given" (pick $worker "serviceAccountName") | nindent 6 }}
      {{- include "exitgate.placement" $worker | nindent 6 }}
      {{- include "exitgate.spread" $self | nindent 6 }}
      {{- include "exitgate.store.hostAliases" . | nindent 6 }}
      {{- if not .Values.store.workerDNS }}
      {{- include "exitgate.noDNS" . | nindent 6 }}
      {{- end }}
      terminationGracePeriodSeconds: 35
      containers:
        - name: worker
          {{- include "exitgate.container" . | nindent 10 }}
          command: [exitgate, worker]
          env:
            - {name: EXITGATE_ADMIN, value: "{{ include "exitgate.anyAddress" . }}:9464"}
            - {name: EXITGATE_JOBS, value: "{{ $worker.jobs }}"}
            {{- include "exitgate.store.env" $self | nindent 12 }}
            {{- include "exitgate.items" $worker.env | nindent 12 }}
          ports:
            - {name: admin, containerPort: 9464}
          {{- include "exitgate.probes" . | nindent 10 }}
          resources: {{ toJson $worker.resources }}
          volumeMounts:
            - {name: store, mountPath: /run/store, readOnly: true}
            - {name: tmp, mountPath: /tmp}
        {{- include "exitgate.items" $worker.extraContainers | nindent 8 }}
      volumes:
        {{- include "exitgate.store.volume" $self | nindent 8 }}
        - {name: tmp, emptyDir: {}}
        {{- include "exitgate.items" $worker.volumes | nindent 8 }}
