{{- define "exitgate.setupMetadata" -}}
{{ include "exitgate.metadata" (list (first .) "setup") }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: "{{ last . }}"
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- $name := include "exitgate.name" . }}
{{- if not (and .Values.keysSecret .Values.store.passwordSecret) -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "exitgate.setupMetadata" (list . 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "exitgate.setupMetadata" (list . 0) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: [{{ $name }}-issuer]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "exitgate.setupMetadata" (list . 1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-setup}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-setup, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "exitgate.setupMetadata" (list . 2) | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- include "exitgate.labels" (list . "setup") | nindent 8 }}
    spec:
      {{- include "exitgate.pod" . | nindent 6 }}
      {{- include "exitgate.placement" .Values.proxy | nindent 6 }}
      serviceAccountName: {{ $name }}-setup
      restartPolicy: Never
      containers:
        - name: setup
          {{- include "exitgate.container" . | nindent 10 }}
          {{- include "exitgate.smallResources" . | nindent 10 }}
          command:
            - python
            - -c
            - | {{- .Files.Get "files/make_secrets.py" | nindent 14 }}
          env:
            - {name: ACCOUNT_DIR, value: /run/account}
            - {name: NAMESPACE, value: {{ quote .Release.Namespace }}}
            {{- if not .Values.keysSecret }}
            - {name: KEYS_SECRET, value: {{ include "exitgate.keysSecret" . }}}
            - {name: ISSUER_SECRET, value: {{ $name }}-issuer}
            {{- end }}
            {{- if not .Values.store.passwordSecret }}
            - {name: STORE_SECRET, value: {{ include "exitgate.passwordSecret" . }}}
            {{- end }}
          volumeMounts:
            - {name: account, mountPath: /run/account, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 600}
              - configMap: {name: kube-root-ca.crt}
        - {name: tmp, emptyDir: {medium: Memory}}
{{- end }}
