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
  {{- if hasKey $profiles $profile }}
    {{- $section = get $profiles $profile | default dict }}
  {{- else }}
    {{- $section = include "exitgate.sandbox.includeEntry" . | fromJson }}
  {{- end }}
{{- end }}
{{- $origins := list }}
{{- range $secret := include "exitgate.asList" $section.secrets | fromJsonArray }}
  {{- $placeholder := .placeholder | default (printf "exitgate-placeholder-%v" .name) }}
  {{- with .variable | default .from_env }}
- {name: {{ quote . }}, value: {{ quote $placeholder }}}
  {{- end }}
  {{- /* git takes a password from no variable, but it does take settings. */}}
  {{- if eq (lower (.header | default (and .oauth (not .query) | empty | ternary "" "authorization"))) "authorization" }}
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

{{/* The `include` entry that gives a team's profile its secrets. Helm cannot read the files, so it goes by the bounds. */}}
{{- define "exitgate.sandbox.includeEntry" -}}
{{- $profile := .Values.sandbox.profile }}
{{- $fitting := list }}
{{- $settled := false }}
{{- range $entry := include "exitgate.asList" .Values.policy.include | fromJsonArray }}
  {{- if kindIs "string" $entry }}{{ $entry = dict "files" $entry }}{{ end }}
  {{- $files := toString $entry.files }}
  {{- $team := regexMatch "[*?[]" $files | ternary "*" (base $files | trimSuffix (ext $files)) }}
  {{- $bounded := not (kindIs "invalid" $entry.profiles) }}
  {{- $fits := not $bounded }}
  {{- range include "exitgate.asList" $entry.profiles | fromJsonArray }}
    {{- $pattern := toString . | replace "{team}" $team | regexQuoteMeta | replace "\\*" ".*" }}
    {{- $fits = or $fits (regexMatch (printf "^%s$" $pattern) $profile) }}
  {{- end }}
  {{- if and $fits (not $settled) }}
    {{- $fitting = append $fitting (dict "secrets" (include "exitgate.asList" $entry.secrets | fromJsonArray)) }}
    {{- $settled = and $bounded (ne $team "*") }}
  {{- end }}
{{- end }}
{{- if not $fitting }}
  {{- fail (printf "sandbox.profile: policy.profiles has no %q, and no entry of policy.include admits that name." $profile) }}
{{- else if gt (len (uniq $fitting)) 1 }}
  {{- fail (printf "sandbox.profile: %q could come from entries of policy.include with different secrets. Narrow their `profiles`." $profile) }}
{{- end }}
{{- first $fitting | toJson }}
{{- end }}

{{/* Where a policy takes a list, it also takes one value. */}}
{{- define "exitgate.asList" -}}
{{ kindIs "slice" . | ternary . (compact (list .)) | toJson }}
{{- end }}
