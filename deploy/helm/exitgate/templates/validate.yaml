{{- /* A running proxy keeps its policy when a new one is invalid, so without this the upgrade would look done. */}}
{{- if .Release.IsUpgrade }}
{{- if not .Values.policyConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "exitgate.hook.metadata" (list . "pre-upgrade" -2 "validate") | nindent 2 }}
data:
  policy.yaml: | {{- toYaml .Values.policy | nindent 4 }}
---
{{- end }}
apiVersion: batch/v1
kind: Job
metadata: {{- include "exitgate.hook.metadata" (list . "pre-upgrade" -1 "validate") | nindent 2 }}
spec:
  backoffLimit: 0
  template:
    {{- include "exitgate.hook.pod" (list . "validate") | nindent 4 }}
      {{- /* A vault's volume mounts only for the proxy's account. One that this upgrade makes is not there yet. */}}
      {{- with include "exitgate.proxy.account" . }}
      {{- if or (not $.Values.proxy.serviceAccount.create) (lookup "v1" "ServiceAccount" $.Release.Namespace .) }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- end }}
      containers:
        - name: validate
          {{- include "exitgate.container" . | nindent 10 }}
          command: [exitgate, policy, validate, /etc/exitgate/policy.yaml]
          resources: {{ toJson .Values.proxy.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: policy, mountPath: /etc/exitgate, readOnly: true}
            {{- include "exitgate.items" .Values.proxy.volumeMounts | nindent 12 }}
      volumes:
        - name: policy
          configMap: {name: {{ .Values.policyConfigMap | default (printf "%s-validate" (include "exitgate.name" .)) }}}
        {{- include "exitgate.items" .Values.proxy.volumes | nindent 8 }}
{{- end }}
