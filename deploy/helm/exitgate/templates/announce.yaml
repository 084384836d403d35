{{- /* What a sandbox must know of the proxy and no template can: its Service's address, and its CA's certificate.
A hook writes both to a ConfigMap in each sandbox namespace. It can change nothing else there. */}}
{{- if or (not .Values.proxy.clusterIP) (include "exitgate.relay" .) }}
{{- $name := include "exitgate.name" . }}
{{- $self := list . "announce" }}
{{- $rules := dict .Release.Namespace (dict "resources" (list "services") "verbs" (list "get") "resourceNames" (list (printf "%s-proxy" $name))) }}
{{- range .Values.sandbox.namespaces }}
{{- $_ := set $rules . (dict "resources" (list "configmaps") "verbs" (list "patch") "resourceNames" (list (printf "%s-gate" $name))) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-gate
  namespace: {{ quote . }}
  labels: {{- include "exitgate.labels" $self | nindent 4 }}
{{- end }}
{{- range $namespace, $rule := $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-announce
  namespace: {{ quote $namespace }}
  labels: {{- include "exitgate.labels" $self | nindent 4 }}
rules: [{{ merge (dict "apiGroups" (list "")) $rule | toJson }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-announce
  namespace: {{ quote $namespace }}
  labels: {{- include "exitgate.labels" $self | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-announce}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-announce, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "exitgate.metadata" $self | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "exitgate.hook.metadata" (list . "post-install,post-upgrade,post-rollback" 0 "announce") | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    {{- include "exitgate.hook.pod" $self | nindent 4 }}
      serviceAccountName: {{ $name }}-announce
      containers:
        - name: announce
          {{- include "exitgate.hook.script" (list . "files/announce.py") | nindent 10 }}
          env:
            - {name: ACCOUNT_DIR, value: /run/account}
            - {name: CA_FILE, value: /run/ca/ca.pem}
            - {name: SERVICE, value: "{{ .Release.Namespace }}/services/{{ $name }}-proxy"}
            - {name: CONFIG_MAP, value: {{ $name }}-gate}
            - {name: NAMESPACES, value: {{ join " " .Values.sandbox.namespaces | quote }}}
          volumeMounts:
            - {name: account, mountPath: /run/account, readOnly: true}
            - {name: ca, mountPath: /run/ca, readOnly: true}
      volumes:
        {{- include "exitgate.hook.account" . | nindent 8 }}
        - name: ca
          secret:
            secretName: {{ include "exitgate.keysSecret" . }}
            items: [{key: ca.pem, path: ca.pem}]
{{- end }}
