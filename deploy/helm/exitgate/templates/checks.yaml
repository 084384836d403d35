{{- /* What the schema cannot say, or cannot say helpfully. */}}
{{- $store := .Values.store }}
{{- if gt (len (include "exitgate.name" .)) 45 }}
  {{- fail "The release's name is too long for the names made from it: use at most 36 characters." }}
{{- end }}
{{- if and $store.address (eq $store.address .Values.proxy.clusterIP) }}
  {{- fail "store.address and proxy.clusterIP must differ." }}
{{- end }}
{{- if $store.external.host }}
  {{- if not (or $store.address $store.workerDNS) }}
    {{- fail "Workers have no DNS. Set store.address to your external store's address, or set store.workerDNS." }}
  {{- end }}
  {{- if not $store.passwordSecret }}
    {{- fail "An external store needs store.passwordSecret." }}
  {{- end }}
  {{- if not (or $store.address $store.external.peers) }}
    {{- fail "Set store.external.peers or store.address, so that the network policies can admit the store." }}
  {{- end }}
{{- end }}
{{- if and $store.external.caSecret (not (and $store.external.host $store.external.tls)) }}
  {{- fail "store.external.caSecret needs store.external.host and store.external.tls." }}
{{- end }}
{{- if or (has .Release.Namespace .Values.sandbox.namespaces) (has "kube-system" .Values.sandbox.namespaces) }}
  {{- fail "sandbox.namespaces cannot hold kube-system or the release's own namespace: every pod there would be cut off." }}
{{- end }}
{{- if include "exitgate.relay" . }}
  {{- if semverCompare "<1.29.0-0" .Capabilities.KubeVersion.Version }}
    {{- fail "sandbox.relay needs Kubernetes 1.29 or later, for sidecar containers." }}
  {{- end }}
{{- else if (.Values.sandbox.relay).tokenAudience }}
  {{- fail "sandbox.relay.tokenAudience needs sandbox.relay.enabled: only the relay can hold the token." }}
{{- end }}
{{- range $key, $_ := .Values.commonLabels }}
  {{- if regexMatch "^app.kubernetes.io/(name|instance|component|version|managed-by)$" $key }}
    {{- fail (printf "commonLabels cannot set %s: the chart sets it." $key) }}
  {{- end }}
{{- end }}
{{- if not (or .Values.log.volume.enabled .Values.log.stdout) }}
  {{- fail "The request log would end with its pod. Turn on log.volume.enabled or log.stdout." }}
{{- end }}
{{- if and .Values.serviceMonitor.enabled (not .Values.networkPolicy.adminFrom) }}
  {{- fail "Name your Prometheus in networkPolicy.adminFrom, or it cannot reach the metrics." }}
{{- end }}
{{- range $component := list "proxy" "worker" }}
  {{- $values := get $.Values $component }}
  {{- if $values.autoscaling.enabled }}
    {{- if gt (int $values.replicas) (int $values.autoscaling.maxReplicas) }}
      {{- fail (printf "%s.replicas is above %s.autoscaling.maxReplicas." $component $component) }}
    {{- end }}
    {{- if not (dig "requests" "cpu" "" $values.resources) }}
      {{- fail (printf "Autoscaling needs %s.resources.requests.cpu." $component) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with .Values.store.bundled.revoker }}
  {{- if and $.Values.store.external.host (or .passwordSha256 .from) }}
    {{- fail "store.bundled.revoker is for the bundled Valkey. Add the user to your own store." }}
  {{- else if ne (empty .passwordSha256) (empty .from) }}
    {{- fail "store.bundled.revoker needs both passwordSha256 and from." }}
  {{- end }}
{{- end }}
