# For Grafana's Helm chart of Alloy. docs/deploying.md has the command.
alloy:
  # The chart runs Alloy on every node. Without clustering, each of them would scrape every pod.
  clustering:
    enabled: true
  extraEnv:
    - name: PYROSCOPE_URL
      value: http://pyroscope.monitoring.svc:4040
