# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy clean loop, with one crash
    interval: 1m
    input_series:
      - {series: 'dacapo_restarts_total{process="a",cause="clean"}', values: 0+60x120}
      - {series: 'dacapo_exits_total{process="a",outcome="clean",reason="Completed"}', values: 0+60x120}
      - {series: 'dacapo_restarts_total{process="a",cause="crash"}', values: 0x110 1x10}
      - {series: 'dacapo_process_state{process="a",state="CleanLoop"}', values: 1x120}
      - {series: 'dacapo_process_state{process="a",state="Failed"}', values: 0x120}
      - {series: 'dacapo_pod_restarts_total{pod="p",cause="clean"}', values: 0+1x120}
      - {series: 'dacapo_pod_state{pod="p",state="CleanLoop"}', values: 1x120}
      - {series: 'dacapo_store_healthy', values: 1x120}
      - {series: 'dacapo_config_last_reload_successful', values: 1x120}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples: []
  - name: a crash loop at the longest back-off
    interval: 1m
    input_series:
      - {series: 'dacapo_restarts_total{process="a",cause="crash"}', values: 0x4 1x4 2x4 3x4 4x4 5x4 6x4 7x4 8x4}
      - {series: 'dacapo_pod_restarts_total{pod="p",cause="crash"}', values: 0x4 1x4 2x4 3x4 4x4 5x4 6x4 7x4 8x4}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="DacapoCrashLooping"}', value: 1}
          - {labels: '{alertname="DacapoPodCrashLooping"}', value: 1}
  - name: a crash loop that is over
    interval: 1m
    input_series:
      - {series: 'dacapo_restarts_total{process="a",cause="crash"}', values: 0+1x10 10x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: []
  - name: states that need an operator
    interval: 1m
    input_series:
      - {series: 'dacapo_process_state{process="a",state="Flapping"}', values: 1x5}
      - {series: 'dacapo_process_state{process="a",state="Failed"}', values: 1x5}
      - {series: 'dacapo_process_state{process="a",state="Quarantined"}', values: 1x5}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="DacapoFlapping"}', value: 1}
          - {labels: '{alertname="DacapoLimitReached"}', value: 1}
          - {labels: '{alertname="DacapoQuarantined"}', value: 1}
  - name: a loop that hangs
    interval: 1m
    input_series:
      - {series: 'dacapo_exits_total{process="a",outcome="clean",reason="Completed"}', values: 0+60x20 1200x60}
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 1x80}
      - {series: 'dacapo_process_state{process="a",state="Stopped"}', values: 0x80}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="DacapoCleanLoopStalled"}', value: 1}
  - name: a loop that was stopped
    interval: 1m
    input_series:
      - {series: 'dacapo_exits_total{process="a",outcome="clean",reason="Completed"}', values: 0+60x20 1200x60}
      - {series: 'dacapo_process_state{process="a",state="Stopped"}', values: 1x80}
      - {series: 'dacapo_process_state{process="a",state="Succeeded"}', values: 0x80}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples: []
  - name: a loop that spins
    interval: 1m
    input_series:
      - {series: 'dacapo_restarts_total{process="a",cause="clean"}', values: 0+6000x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DacapoCleanLoopSpinning"}', value: 1}
  - name: the daemon's own troubles
    interval: 1m
    input_series:
      - {series: 'dacapo_store_healthy', values: 0x20}
      - {series: 'dacapo_network_healthy', values: 0x20}
      - {series: 'dacapo_config_last_reload_successful', values: 0x20}
      - {series: 'dacapo_pod_watch_healthy', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DacapoStoreUnhealthy"}', value: 1}
          - {labels: '{alertname="DacapoNetworkUnhealthy"}', value: 1}
          - {labels: '{alertname="DacapoReloadFailed"}', value: 1}
          - {labels: '{alertname="DacapoPodWatchDown"}', value: 1}
  - name: pods in trouble
    interval: 1m
    input_series:
      - {series: 'dacapo_pod_state{pod="p",state="Failed"}', values: 1x40}
      - {series: 'dacapo_pod_state{pod="q",state="Pending"}', values: 1x40}
      - {series: 'dacapo_pod_evictions_total{result="owner_backoff"}', values: 1x20 2x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="DacapoPodFailed"}', value: 1}
          - {labels: '{alertname="DacapoPodStuck"}', value: 1}
          - {labels: '{alertname="DacapoPodEvictionHeld"}', value: 1}
