{{- if not .Values.store.external.host }}
{{- $valkey := .Values.store.bundled }}
{{- $self := list . "valkey" }}
{{- $config := (.Files.Glob "files/valkey/*").AsConfig }}
{{- with dig "revoker" "passwordSha256" "" $valkey }}
  {{- $files := print $config "\n" | fromYaml }}
  {{- $revoker := $.Files.Get "files/revoker.acl" | replace ">REVOKER_PASSWORD" (printf "#%s" .) }}
  {{- $config = print (get $files "users.acl" | trim) "\n" $revoker | set $files "users.acl" | toYaml }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "exitgate.metadata" $self | nindent 2 }}
data: {{- $config | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "exitgate.metadata" $self | nindent 2 }}
spec:
  {{- with .Values.store.address }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- include "exitgate.selector" $self | nindent 4 }}
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "exitgate.metadata" $self | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "exitgate.name" . }}-valkey
  selector:
    matchLabels: {{- include "exitgate.selector" $self | nindent 6 }}
  template:
    metadata:
      # No version label, so that an upgrade of Exitgate does not restart the store.
      labels: {{ include "exitgate.podLabels" (list (omit (include "exitgate.labels" $self | fromYaml) "app.kubernetes.io/version" "app.kubernetes.io/managed-by" | toYaml) $valkey) }}
      annotations: {checksum/config: {{ sha256sum $config | quote }}}
    spec:
      {{- include "exitgate.pod" (dict "root" .) | nindent 6 }}
      {{- include "exitgate.placement" $valkey | nindent 6 }}
      {{- include "exitgate.noDNS" . | nindent 6 }}
      containers:
        - name: valkey
          image: {{ quote $valkey.image }}
          {{- include "exitgate.hardened" . | nindent 10 }}
          command: [sh, /etc/valkey/start.sh, /run/store/gate-password, /run/store/worker-password]
          args: [--dir, /data, --maxmemory, {{ quote $valkey.maxMemory }}]
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: valkey}
            failureThreshold: 6
          resources: {{ toJson $valkey.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/valkey, readOnly: true}
            - {name: store, mountPath: /run/store, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: {{ include "exitgate.name" . }}-valkey}
        - name: store
          secret: {secretName: {{ include "exitgate.passwordSecret" . }}, defaultMode: 0440}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $valkey.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $valkey.size }}}
{{- end }}
