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
{{- with (first .).Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes the chart's labels as YAML, and then a component's values. The chart's win: policies select by them. */}}
{{- define "exitgate.podLabels" -}}
{{ merge (first . | fromYaml) ((last .).podLabels | default dict) | toJson }}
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

{{/* Each of the next four is empty for false. */}}
{{- define "exitgate.ipv6" -}}
{{ if or .Values.ipv6 (contains ":" .Values.proxy.clusterIP) }}true{{ end }}
{{- end }}

{{- define "exitgate.relay" -}}
{{ if (.Values.sandbox.relay).enabled }}true{{ end }}
{{- end }}

{{- define "exitgate.tls" -}}
{{ if or .Values.proxy.tls (include "exitgate.relay" .) }}true{{ end }}
{{- end }}

{{/* Whether the log's volume ties all proxies to one node. */}}
{{- define "exitgate.oneNode" -}}
{{ if and .Values.log.volume.enabled (eq .Values.log.volume.accessMode "ReadWriteOnce") }}true{{ end }}
{{- end }}

{{- define "exitgate.anyAddress" -}}
{{ if include "exitgate.ipv6" . }}[::]{{ else }}0.0.0.0{{ end }}
{{- end }}

{{/* What the `restricted` Pod Security level asks of a pod. Takes `root`, and any of `apiToken`,
`serviceLinks` and `lowPorts`. */}}
{{- define "exitgate.pod" -}}
automountServiceAccountToken: {{ not (empty .apiToken) }}
# A Service's name would become variables such as EXITGATE_PORT.
enableServiceLinks: {{ not (empty .serviceLinks) }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
  {{- if .lowPorts }}
  sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "0"}]
  {{- end }}
{{- with .root.Values.image.pullSecrets }}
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
{{- include "exitgate.given" (pick . "affinity" "priorityClassName") }}
{{- end }}

{{/* Writes the keys of a dictionary that have a value, each on a new line. */}}
{{- define "exitgate.given" -}}
{{- range $key, $value := . }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Writes more items of a list, each on a new line. */}}
{{- define "exitgate.items" -}}
{{- range . }}
- {{ toJson . }}
{{- end }}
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

{{/* A look-up then goes to the relay or fails at once, and does not wait for a server that it cannot reach. */}}
{{- define "exitgate.noDNS" -}}
dnsPolicy: None
dnsConfig:
  nameservers: [127.0.0.1]
{{- end }}

{{/* The name of the proxy's ServiceAccount, or nothing for the namespace's default. */}}
{{- define "exitgate.proxy.account" -}}
{{- $account := .Values.proxy.serviceAccount | default dict -}}
{{ $account.name | default (empty $account.create | ternary "" (printf "%s-proxy" (include "exitgate.name" .))) }}
{{- end }}
