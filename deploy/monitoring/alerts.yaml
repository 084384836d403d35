# Prometheus alert rules. ExitgateDown expects "exitgate" in the scrape job's name.
groups:
  - name: exitgate.availability
    rules:
      - alert: ExitgateDown
        expr: up{job=~".*exitgate.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer on its admin port."
      - alert: ExitgateLogUnavailable
        expr: exitgate_log_unavailable == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its request log, and refuses every request."
          description: Free some space on the log's volume. The gate recovers without a restart.
      - alert: ExitgateLogFillingUp
        expr: predict_linear(exitgate_log_free_bytes[1h], 6 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The log volume of {{ $labels.instance }} will be full within six hours."
          description: "`exitgate log stats --since 1h` names the busiest client."
      - alert: ExitgateCaExpiring
        expr: (exitgate_ca_expiry_timestamp_seconds > 0) - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The CA of {{ $labels.instance }} expires within 30 days. Clients will then refuse the gate."
          description: Rotate it now, so that sandboxes trust the new one before it is needed.
      - alert: ExitgateFailingClosed
        expr: >-
          sum by (job, instance, code) (
            rate(exitgate_requests_total{code=~"INTERNAL_ERROR|STORE_UNAVAILABLE|AUDIT_UNAVAILABLE|OVERLOADED"}[2m])
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing requests with {{ $labels.code }}."
      - alert: ExitgateStoreErrors
        expr: rate(exitgate_store_errors_total[2m]) > 0 or exitgate_worker_store_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the store."
      - alert: ExitgateRestarting
        expr: increase(exitgate_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.role }} process on {{ $labels.instance }} keeps dying."
      - alert: ExitgateDnsFailing
        expr: >-
          sum by (job, instance) (rate(exitgate_dns_lookups_total{result="failed"}[5m]))
          / sum by (job, instance) (rate(exitgate_dns_lookups_total{result!="cached"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Most name look-ups on {{ $labels.instance }} fail."
      - alert: ExitgatePolicyRejected
        expr: increase(exitgate_policy_reloads_total{result="rejected"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejected a policy edit and kept the policy before it."
          description: "`exitgate policy validate` names the line."
      - alert: ExitgateSecretSourceFailing
        expr: exitgate_secret_source_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot refresh the secret {{ $labels.secret }} of {{ $labels.profile }}."
          description: It uses the last value while that is valid. The gate's own output has the cause.
      - alert: ExitgateSecretUnavailable
        expr: exitgate_secret_available == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses what needs the secret {{ $labels.secret }} of {{ $labels.profile }}."
      - alert: ExitgateIssuerUnreachable
        expr: exitgate_issuer_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot get the keys of {{ $labels.issuer }}."
          description: Fetched keys are believed for an hour. After that, all of the issuer's tokens are refused.
      - alert: ExitgateIncludeRejected
        expr: exitgate_include_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the present text of {{ $labels.file }}."
          description: "Its team has its last good version, or no profiles. `exitgate policy validate` names the line."

  - name: exitgate.security
    rules:
      - alert: ExitgateSuspiciousRequest
        expr: >-
          sum by (job, code) (
            increase(exitgate_requests_total{code=~"BLOCKED_ADDRESS|HOST_MISMATCH|SECRET_MISUSE|PRIVATE_TERM"}[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "A request was stopped with {{ $labels.code }}."
          description: "`exitgate log --code {{ $labels.code }} --since 1h` names the client."
      - alert: ExitgateRefusalFlood
        expr: rate(exitgate_log_summarised_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A client of {{ $labels.instance }} is refused so often that the log only counts its requests."
          description: "`exitgate log stats --since 15m` names it."
      - alert: ExitgateWorkerUnconfined
        expr: exitgate_worker_confined == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} parses pages without full confinement."

  - name: exitgate.pages
    rules:
      - alert: ExitgateCapturesDropped
        expr: increase(exitgate_captures_total{result!="queued"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops captured pages: the queue is {{ $labels.result }}."
