{{/* The agent's variables: what `exitgate env --policy` prints. Of two with one name, the first counts. */}}
{{- define "exitgate.sandbox.variables" -}}
{{- $host := include "exitgate.sandbox.proxyHost" . }}
{{- $grant := include "exitgate.sandbox.grant" . }}
{{- if include "exitgate.relay" . }}
{{- range list "NO_PROXY" "no_proxy" }}
- {name: {{ . }}, value: "localhost,127.0.0.1,::1,0.0.0.0"}
{{- end }}
{{- else }}
{{ include "exitgate.sandbox.address" . }}
{{- end }}
{{ $grant }}
{{- range list "HTTP_PROXY" "HTTPS_PROXY" "http_proxy" "https_proxy" "YARN_HTTP_PROXY" "YARN_HTTPS_PROXY" }}
- {name: {{ . }}, value: "http://{{ if $grant }}agent:$(EXITGATE_GRANT)@{{ end }}{{ $host }}:3128"}
{{- end }}
{{- range regexFindAll "(?m)^\\w+=[^\\r\\n]*" (.Files.Get "files/sandbox.env") -1 }}
{{- $pair := splitn "=" 2 . }}
- {name: {{ $pair._0 }}, value: {{ replace "proxyHost=exitgate" (printf "proxyHost=%s" $host) $pair._1 | quote }}}
{{- end }}
- {name: HOME, value: /tmp}
{{- if not .Values.policyConfigMap }}
{{ include "exitgate.sandbox.placeholders" . }}
{{- end }}
{{- end }}

{{- define "exitgate.sandbox.placeholders" -}}
{{- $profile := .Values.sandbox.profile | default "default" }}
{{- $section := .Values.policy }}
{{- if ne $profile "default" }}
  {{- $profiles := .Values.policy.profiles | default dict }}
  {{- if not (hasKey $profiles $profile) }}{{ fail (printf "sandbox.profile: policy.profiles has no %q." $profile) }}{{ end }}
  {{- $section = get $profiles $profile | default dict }}
{{- end }}
{{- $origins := list }}
{{- range $secret := include "exitgate.asList" $section.secrets | fromJsonArray }}
  {{- $placeholder := .placeholder | default (printf "exitgate-placeholder-%v" .name) }}
  {{- with .variable | default .from_env }}
- {name: {{ quote . }}, value: {{ quote $placeholder }}}
  {{- end }}
  {{- /* git takes a password from no variable, but it does take settings. */}}
  {{- if eq (lower (.header | default "")) "authorization" }}
  {{- range $scope := include "exitgate.asList" .hosts | fromJsonArray }}
    {{- if kindIs "string" $scope }}
      {{- $authority := regexReplaceAll "^\\w+://|/.*$" $scope "" | splitList ":" }}
      {{- $scope = dict "host" (first $authority) "ports" (rest $authority) }}
    {{- end }}
    {{- range include "exitgate.asList" $scope.ports | fromJsonArray | default (list 443) }}
      {{- $origin := printf "https://%s:%d" (lower $scope.host) (int .) }}
      {{- if not (has $origin $origins) }}
        {{- range $step, $helper := list "" (printf "!echo username=x-access-token; echo password=%s; :" $placeholder) }}
        {{- $number := len $origins | mul 2 | add $step }}
- {name: GIT_CONFIG_KEY_{{ $number }}, value: {{ printf "credential.%s.helper" $origin | quote }}}
- {name: GIT_CONFIG_VALUE_{{ $number }}, value: {{ quote $helper }}}
        {{- end }}
        {{- $origins = append $origins $origin }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- end }}
{{- end }}
{{- if $origins }}
- {name: GIT_CONFIG_COUNT, value: "{{ len $origins | mul 2 }}"}
{{- end }}
{{- end }}

{{/* Where a policy takes a list, it also takes one value. */}}
{{- define "exitgate.asList" -}}
{{ kindIs "slice" . | ternary . (compact (list .)) | toJson }}
{{- end }}
