{{/* Always holds "exitgate", which the alert rules look for in the scrape job's name. */}}
{{- define "exitgate.name" -}}
{{- if contains "exitgate" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-exitgate{{ end }}
{{- end }}

{{/* The helpers that take a list want the root context, and then a component's name. */}}
{{- define "exitgate.selector" -}}
app.kubernetes.io/name: exitgate
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "exitgate.labels" -}}
{{ include "exitgate.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "exitgate.metadata" -}}
name: {{ include "exitgate.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "exitgate.labels" . | nindent 2 }}
{{- end }}

{{- define "exitgate.image" -}}
{{- $repository := required "Set image.repository to where you pushed the Exitgate image." .Values.image.repository }}
{{- with .Values.image.digest }}{{ $repository }}@{{ . }}{{ else }}{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{- define "exitgate.keysSecret" -}}
{{ .Values.keysSecret | default (printf "%s-keys" (include "exitgate.name" .)) }}
{{- end }}

{{- define "exitgate.passwordSecret" -}}
{{ .Values.store.passwordSecret | default (printf "%s-store" (include "exitgate.name" .)) }}
{{- end }}

{{- define "exitgate.anyAddress" -}}
{{ contains ":" .Values.proxy.clusterIP | ternary "[::]" "0.0.0.0" }}
{{- end }}

{{/* What the `restricted` Pod Security level asks of a pod. */}}
{{- define "exitgate.pod" -}}
automountServiceAccountToken: false
# A Service's name would become variables such as EXITGATE_PORT.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "exitgate.hardened" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "exitgate.container" -}}
image: {{ include "exitgate.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "exitgate.hardened" . }}
{{- end }}

{{- define "exitgate.smallResources" -}}
resources:
  requests: {cpu: 10m, memory: 16Mi}
  limits: {memory: 192Mi}
{{- end }}

{{/* Takes a component's values. */}}
{{- define "exitgate.placement" -}}
nodeSelector: {{ toJson .nodeSelector }}
tolerations: {{ toJson .tolerations }}
{{- end }}

{{- define "exitgate.spread" -}}
topologySpreadConstraints:
  {{- range $key := list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ $key }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "exitgate.selector" $ | nindent 8 }}
  {{- end }}
{{- end }}

{{- define "exitgate.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: admin}
  periodSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: admin}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: admin}
  periodSeconds: 5
  timeoutSeconds: 3
{{- end }}

{{/* Not empty if the log's volume ties all proxies to one node. */}}
{{- define "exitgate.oneNode" -}}
{{ if and .Values.log.volume.enabled (eq .Values.log.volume.accessMode "ReadWriteOnce") }}true{{ end }}
{{- end }}

{{/* A look-up then fails at once, and does not wait for a server that it cannot reach. */}}
{{- define "exitgate.noDNS" -}}
dnsPolicy: None
dnsConfig:
  nameservers: [127.0.0.1]
{{- end }}
