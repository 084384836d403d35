{{/* How the proxy and the worker find the store. A list holds the root context, then "gate" or "worker". */}}

{{- define "exitgate.store.host" -}}
{{ .Values.store.external.host | default (printf "%s-valkey" (include "exitgate.name" .)) }}
{{- end }}

{{- define "exitgate.store.hostAliases" -}}
{{- if and .Values.store.address (ne .Values.store.address .Values.store.external.host) -}}
hostAliases:
  - ip: {{ quote .Values.store.address }}
    hostnames: [{{ include "exitgate.store.host" . | quote }}]
{{- end }}
{{- end }}

{{/* Not empty if workers, with no DNS and no fixed address, find Valkey in the variables of its Service. */}}
{{- define "exitgate.store.byLink" -}}
{{ if not (or .Values.store.address .Values.store.workerDNS) }}true{{ end }}
{{- end }}

{{- define "exitgate.store.env" -}}
{{- $root := first . }}
{{- $external := $root.Values.store.external }}
{{- $host := include "exitgate.store.host" $root }}
{{- if and (eq (last .) "worker") (include "exitgate.store.byLink" $root) }}
  {{- $host = printf "$(%s_SERVICE_HOST)" ($host | upper | replace "-" "_") }}
  {{- if include "exitgate.ipv6" $root }}{{ $host = printf "[%s]" $host }}{{ end }}
{{- end }}
{{- $url := printf "redis://%s@%s" (last .) $host }}
{{- if $external.host }}
  {{- $user := get $external (printf "%sUser" (last .)) | urlquery }}
  {{- $scheme := ternary "rediss" "redis" $external.tls }}
  {{- $url = printf "%s://%s@%s:%d/%d" $scheme $user $external.host (int $external.port) (int $external.database) }}
  {{- if $external.caSecret }}{{ $url = printf "%s?ssl_ca_certs=/run/store/ca.crt" $url }}{{ end }}
{{- end -}}
- {name: EXITGATE_STORE, value: {{ quote $url }}}
- {name: EXITGATE_STORE_PASSWORD_FILE, value: /run/store/password}
{{- end }}

{{- define "exitgate.store.volume" -}}
- name: store
  projected:
    defaultMode: 0440
    sources:
      - secret:
          name: {{ include "exitgate.passwordSecret" (first .) }}
          items: [{key: {{ last . }}-password, path: password}]
      {{- with (first .).Values.store.external.caSecret }}
      - secret:
          name: {{ quote . }}
          items: [{key: ca.crt, path: ca.crt}]
      {{- end }}
{{- end }}

{{- define "exitgate.store.egress" -}}
{{- $store := .Values.store }}
{{- if not $store.external.host -}}
- to:
    - podSelector:
        matchLabels: {{- include "exitgate.selector" (list . "valkey") | nindent 10 }}
  ports: [{protocol: TCP, port: 6379}]
{{- else -}}
{{- $alone := printf "%s/%s" $store.address (contains ":" $store.address | ternary "128" "32") -}}
- to: {{ $store.external.peers | default (list (dict "ipBlock" (dict "cidr" $alone))) | toJson }}
  ports: [{protocol: TCP, port: {{ int $store.external.port }}}]
{{- end }}
{{- end }}
