# Without the Prometheus Operator, `sed '1,/^spec:/d' prometheusrule.yaml` gives a rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: heaplens
spec:
  groups:
    - name: heaplens
      rules:
        # A cache that is filling looks like a leak until some minutes after it is full, so this outwaits a warm-up of
        # half an hour. The range bridges a failed scrape, a brief doubt, and the restart after an OOM kill.
        - alert: HeaplensLeak
          expr: max_over_time(heaplens_leak_bytes_per_second[5m]) > 0
          for: 45m
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ $labels.function }} is leaking {{ $value | humanize1024 }}B/s
              {{- with $labels.location }} at {{ . }}{{ end }}
            description: >-
              In {{ or $labels.pod $labels.instance }}. `heaplens leaks --holders` with its URL shows the stack, and
              what keeps the memory alive.

        # Only five suspects have a series, so with more of them no one line may last.
        - alert: HeaplensManyLeaks
          expr: >-
            count without (function, location) (max_over_time(heaplens_leak_bytes_per_second[5m]))
            unless on (job, instance) ALERTS{alertname="HeaplensLeak", alertstate="firing"}
          for: 50m
          labels:
            severity: warning
          annotations:
            summary: "{{ or $labels.pod $labels.instance }} keeps leaking, at lines that take turns"
            description: "`heaplens leaks` with its URL lists them."

        # The only alert that pages. The verdict lags, so the second line asks that memory is still rising. The third
        # outwaits a warm-up. The suspect is no label, since a new first suspect would then restart the alert.
        - alert: HeaplensLimitSoon
          expr: >-
            heaplens_seconds_to_limit < 3600
            and predict_linear(heaplens_used_bytes[5m], 3600) > heaplens_limit_bytes
            unless heaplens_history_seconds < 2100
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: >-
              {{ or $labels.pod $labels.instance }} reaches its memory limit in about {{ $value | humanizeDuration }}
            description: >-
              {{ range printf "topk(1, heaplens_leak_bytes_per_second{job=%q,instance=%q})" $labels.job $labels.instance | query -}}
              {{ .Labels.function }} is leaking {{ .Value | humanize1024 }}B/s
              {{- with .Labels.location }} at {{ . }}{{ end }}.
              {{ end }}Save the evidence before a restart: `heaplens leaks -o report.html` with its URL.

        - alert: HeaplensNearLimit
          expr: heaplens_used_bytes / heaplens_limit_bytes > 0.9
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ or $labels.pod $labels.instance }} uses {{ $value | humanizePercentage }} of its memory limit
            description: "`heaplens memory` with its URL shows where the memory is, and `heaplens top` who allocated it."

        - alert: HeaplensProfilingBroken
          expr: heaplens_profiling_ok == 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ or $labels.pod $labels.instance }} is not being profiled, so a leak would go unseen"
            description: "`heaplens doctor` with its URL gives the cause and the fix."

        - alert: HeaplensUnreachable
          expr: up{job="heaplens"} == 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ or $labels.pod $labels.instance }} cannot be scraped, so a leak would go unseen"
            description: Check that it runs, its HEAPLENS_LISTEN, the token, and any NetworkPolicy.
