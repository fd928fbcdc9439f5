apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: heaplens
spec:
  # Every pod of this namespace that has a port of that name.
  selector: {}
  podMetricsEndpoints:
    - port: heaplens
      path: /metrics
      interval: 30s
      relabelings:
        # HeaplensUnreachable looks for this job.
        - action: replace
          targetLabel: job
          replacement: heaplens
