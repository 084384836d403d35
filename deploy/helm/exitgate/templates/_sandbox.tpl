{{/* A pod that starts only once its only way out is the proxy. */}}
{{- define "exitgate.sandbox" -}}
{{- $sandbox := .Values.sandbox -}}
metadata:
  labels: {{- include "exitgate.labels" (list . "sandbox") | nindent 4 }}
spec:
  {{- include "exitgate.pod" . | nindent 2 }}
  {{- include "exitgate.noDNS" . | nindent 2 }}
  hostAliases:
    - {ip: {{ quote .Values.proxy.clusterIP }}, hostnames: [exitgate]}
  restartPolicy: Never
  {{- with $sandbox.runtimeClassName }}
  runtimeClassName: {{ quote . }}
  {{- end }}
  initContainers:
    - name: probe
      {{- include "exitgate.container" . | nindent 6 }}
      command: [exitgate, probe]
      args:
        - --proxy=exitgate:3128
        {{- range prepend $sandbox.extraCanaries "exitgate:3129" }}
        - --canary={{ . }}
        {{- end }}
        - --timeout={{ $sandbox.probeTimeout }}
        - --trust-dir=/run/exitgate
      env: {{- include "exitgate.sandbox.grant" . | nindent 8 }}
      resources: {{ toJson $sandbox.resources }}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - {name: trust, mountPath: /run/exitgate}
  containers:
    - name: agent
      image: {{ $sandbox.image | default (include "exitgate.image" .) | quote }}
      {{- include "exitgate.hardened" . | nindent 6 }}
      command: {{ toJson $sandbox.command }}
      env:
        {{- include "exitgate.sandbox.grant" . | nindent 8 }}
        {{- $login := empty $sandbox.grantSecret | ternary "" "agent:$(EXITGATE_GRANT)@" }}
        {{- range list "HTTP_PROXY" "HTTPS_PROXY" "http_proxy" "https_proxy" }}
        - {name: {{ . }}, value: "http://{{ $login }}exitgate:3128"}
        {{- end }}
        {{- range regexFindAll "(?m)^\\w+=[^\\r\\n]*" (.Files.Get "files/sandbox.env") -1 }}
        {{- $pair := splitn "=" 2 . }}
        - {name: {{ $pair._0 }}, value: {{ quote $pair._1 }}}
        {{- end }}
        - {name: HOME, value: /tmp}
      resources: {{ toJson $sandbox.resources }}
      volumeMounts:
        - {name: trust, mountPath: /run/exitgate, readOnly: true}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - {name: trust, emptyDir: {}}
    - {name: tmp, emptyDir: {}}
{{- end }}

{{- define "exitgate.sandbox.grant" -}}
{{- with .Values.sandbox.grantSecret -}}
- name: EXITGATE_GRANT
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: grant}
{{- end }}
{{- end }}
