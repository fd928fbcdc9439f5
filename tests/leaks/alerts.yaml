# For `promtool test rules`, beside the rules as rules.yaml. alerts.rs runs it. There is one value a minute.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a slow leak is a warning that names the line, through a doubt and a restart, and clears when it ends
    interval: 1m
    input_series:
      - series: heaplens_leak_bytes_per_second{job="heaplens",instance="a:9334",pod="shop-1",function="shop::keep",location="src/cart.rs:7"}
        values: _ 2048x18 stale _ _ 2048x60 stale
      - series: heaplens_leak_bytes_per_second{job="heaplens",instance="b:9334",function="[kernel memory]"}
        values: _ 512x81 stale
      - series: heaplens_seconds_to_limit{job="heaplens",instance="a:9334",pod="shop-1"}
        values: _ 200000x80
    alert_rule_test:
      - {eval_time: 44m, alertname: HeaplensLeak}
      - eval_time: 47m
        alertname: HeaplensLeak
        exp_alerts:
          - exp_labels: {severity: warning, job: heaplens, instance: "a:9334", pod: shop-1, function: "shop::keep", location: "src/cart.rs:7"}
            exp_annotations:
              summary: shop::keep is leaking 2kiB/s at src/cart.rs:7
              description: In shop-1. `heaplens leaks --holders` with its URL shows the stack, and what keeps the memory alive.
          - exp_labels: {severity: warning, job: heaplens, instance: "b:9334", function: "[kernel memory]"}
            exp_annotations:
              summary: "[kernel memory] is leaking 512B/s"
              description: In b:9334. `heaplens leaks --holders` with its URL shows the stack, and what keeps the memory alive.
      - {eval_time: 60m, alertname: HeaplensLimitSoon}
      - {eval_time: 60m, alertname: HeaplensManyLeaks}
      - {eval_time: 90m, alertname: HeaplensLeak}

  - name: suspects that take turns are a warning too
    interval: 1m
    input_series:
      - series: heaplens_leak_bytes_per_second{job="heaplens",instance="a:9334",function="shop::keep",location="src/cart.rs:7"}
        values: _ 2048x30 stale
      - series: heaplens_leak_bytes_per_second{job="heaplens",instance="a:9334",function="shop::keep",location="src/cart.rs:8"}
        values: _x31 2048x30 stale
    alert_rule_test:
      - {eval_time: 55m, alertname: HeaplensLeak}
      - eval_time: 55m
        alertname: HeaplensManyLeaks
        exp_alerts:
          - exp_labels: {severity: warning, job: heaplens, instance: "a:9334"}
            exp_annotations:
              summary: a:9334 keeps leaking, at lines that take turns
              description: "`heaplens leaks` with its URL lists them."

  # The verdict lags: it is `leak`, with minutes to the limit, until minute 38.
  - name: a cache that fills to 85% of the limit in half an hour raises nothing
    interval: 1m
    input_series:
      - series: heaplens_leak_bytes_per_second{job="heaplens",instance="a:9334",function="shop::cache",location="src/cache.rs:3"}
        values: _ 0.4x37 stale
      - series: heaplens_seconds_to_limit{job="heaplens",instance="a:9334"}
        values: _ 2100-60x29 360x7 stale
      - series: heaplens_used_bytes{job="heaplens",instance="a:9334"}
        values: 100+25x30 850x90
      - series: heaplens_limit_bytes{job="heaplens",instance="a:9334"}
        values: 1000x120
      - series: heaplens_history_seconds{job="heaplens",instance="a:9334"}
        values: 0+60x120
      - series: up{job="heaplens",instance="a:9334"}
        values: 0x3 1x116
    promql_expr_test:
      - {eval_time: 120m, expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])'}

  - name: a leak that goes on past the warm-up pages, with the fastest suspect, and then nears the limit
    interval: 1m
    input_series:
      - series: heaplens_leak_bytes_per_second{job="heaplens",instance="a:9334",pod="shop-1",function="shop::keep",location="src/cart.rs:7"}
        values: _ 1048576x90
      - series: heaplens_leak_bytes_per_second{job="heaplens",instance="a:9334",pod="shop-1",function="shop::drip",location="src/log.rs:9"}
        values: _ 100x90
      - series: heaplens_leak_bytes_per_second{job="heaplens",instance="b:9334",pod="shop-2",function="shop::other",location="src/other.rs:1"}
        values: _ 9000000x90
      - series: heaplens_seconds_to_limit{job="heaplens",instance="a:9334",pod="shop-1"}
        values: _ 5340-60x89
      - series: heaplens_used_bytes{job="heaplens",instance="a:9334",pod="shop-1"}
        values: 100+10x90
      - series: heaplens_limit_bytes{job="heaplens",instance="a:9334",pod="shop-1"}
        values: 1000x90
      - series: heaplens_history_seconds{job="heaplens",instance="a:9334",pod="shop-1"}
        values: 0+60x90
    alert_rule_test:
      - {eval_time: 39m, alertname: HeaplensLimitSoon}
      - eval_time: 50m
        alertname: HeaplensLimitSoon
        exp_alerts:
          - exp_labels: {severity: critical, job: heaplens, instance: "a:9334", pod: shop-1}
            exp_annotations:
              summary: shop-1 reaches its memory limit in about 40m 0s
              description: "shop::keep is leaking 1MiB/s at src/cart.rs:7. Save the evidence before a restart: `heaplens leaks -o report.html` with its URL."
      - {eval_time: 85m, alertname: HeaplensNearLimit}
      - eval_time: 87m
        alertname: HeaplensNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, job: heaplens, instance: "a:9334", pod: shop-1}
            exp_annotations:
              summary: shop-1 uses 97% of its memory limit
              description: "`heaplens memory` with its URL shows where the memory is, and `heaplens top` who allocated it."

  - name: profiling that is off, and a port that does not answer, but not that of another job
    interval: 1m
    input_series:
      - series: heaplens_profiling_ok{job="heaplens",instance="a:9334",pod="shop-1"}
        values: 1x9 0x30
      - series: up{job="heaplens",instance="b:9334",pod="shop-2"}
        values: 0x40
      - series: up{job="database",instance="c:5432"}
        values: 0x40
    alert_rule_test:
      - {eval_time: 20m, alertname: HeaplensProfilingBroken}
      - eval_time: 26m
        alertname: HeaplensProfilingBroken
        exp_alerts:
          - exp_labels: {severity: warning, job: heaplens, instance: "a:9334", pod: shop-1}
            exp_annotations:
              summary: shop-1 is not being profiled, so a leak would go unseen
              description: "`heaplens doctor` with its URL gives the cause and the fix."
      - eval_time: 16m
        alertname: HeaplensUnreachable
        exp_alerts:
          - exp_labels: {severity: warning, job: heaplens, instance: "b:9334", pod: shop-2}
            exp_annotations:
              summary: shop-2 cannot be scraped, so a leak would go unseen
              description: Check that it runs, its HEAPLENS_LISTEN, the token, and any NetworkPolicy.
