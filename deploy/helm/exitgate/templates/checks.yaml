{{- /* What the schema cannot say, or cannot say helpfully. */}}
{{- $store := .Values.store }}
{{- if gt (len (include "exitgate.name" .)) 45 }}
  {{- fail "The release's name is too long for the names made from it: use at most 36 characters." }}
{{- end }}
{{- if not .Values.proxy.clusterIP }}
  {{- fail "Set proxy.clusterIP to a free Service address. `kubectl get service kubernetes -n default` shows where the range starts." }}
{{- end }}
{{- if not (or $store.address $store.workerDNS) }}
  {{- fail "Workers have no DNS. Set store.address to a second free Service address, or to your external store's." }}
{{- end }}
{{- if eq $store.address .Values.proxy.clusterIP }}
  {{- fail "store.address and proxy.clusterIP must differ." }}
{{- end }}
{{- if $store.external.host }}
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
