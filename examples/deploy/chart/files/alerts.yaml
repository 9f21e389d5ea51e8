groups:
  - name: podferry
    rules:
      - alert: PodferryNodeDown
        expr: absent(podferry_active{job="podferry"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No process acts for the virtual node. Its jobs run on, but their pods get no status and no new tokens.
      - alert: PodferryLeaseLate
        expr: podferry_lease_age_seconds{job="podferry"} > 30 and podferry_active{job="podferry"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The node cannot renew its lease, so the cluster is about to take it for dead.
      - alert: PodferryBackendDown
        expr: podferry_backend_up{job="podferry"} == 0 and podferry_active{job="podferry"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The executor or the batch system does not answer. "kubectl describe node" gives the cause.
      - alert: PodferryProviderErrors
        expr: rate(podferry_provider_errors_total{job="podferry"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.method }} keep failing. The node's log gives the cause.
      - alert: PodferryCertificateExpiring
        expr: podferry_serving_certificate_expiry_timestamp_seconds{job="podferry"} - time() < 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The node's serving certificate expires within a day. Approve its request, or replace its files.
