{{- range $component := list "proxy" "worker" }}
{{- $values := get $.Values $component }}
{{- $self := list $ $component }}
{{- if $values.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "exitgate.metadata" $self | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "exitgate.name" $ }}-{{ $component }}}
  minReplicas: {{ $values.replicas }}
  maxReplicas: {{ $values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $values.autoscaling.cpuPercent }}}
  behavior:
    # Removing a pod ends the connections that outlast its drain, so it is done slowly.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
{{- end }}
{{- /* Proxies that must share a node can only leave it together, which a budget would forbid. */}}
{{- if not (and (eq $component "proxy") (include "exitgate.oneNode" $)) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "exitgate.metadata" $self | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "exitgate.selector" $self | nindent 6 }}
{{- end }}
{{- end }}
