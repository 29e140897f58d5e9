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
  - name: evictions that fail for a while, beside some that a budget holds
    interval: 1m
    input_series:
      - {series: 'dacapo_pod_evictions_total{result="error"}', values: 0x9 1+1x9 10x80}
      - {series: 'dacapo_pod_evictions_total{result="disruption_budget"}', values: 0+1x100}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="DacapoPodEvictionFailing"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples: []
  - name: a loop that hangs through a restart, until it moves again
    interval: 1m
    input_series:
      - {series: 'dacapo_exits_total{process="a",outcome="clean",reason="Completed"}', values: 100x130}
      - {series: 'dacapo_run_duration_seconds_count{process="a"}', values: 100x130}
      - {series: 'dacapo_run_duration_seconds_sum{process="a"}', values: 100x130}
      - {series: 'dacapo_process_start_timestamp_seconds{process="a"}', values: 0x59 3600x70}
      - {series: 'dacapo_last_clean_exit_timestamp_seconds{process="a"}', values: 0x119 7200x10}
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 1x130}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: '{alertname="DacapoCleanLoopStalled"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: '{alertname="DacapoCleanLoopStalled"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 125m
        exp_samples: []
  - name: a loop whose every batch times out
    interval: 1m
    input_series:
      - {series: 'dacapo_exits_total{process="a",outcome="clean",reason="Completed"}', values: 100x90}
      - {series: 'dacapo_run_duration_seconds_count{process="a"}', values: 100x90}
      - {series: 'dacapo_run_duration_seconds_sum{process="a"}', values: 100x90}
      - {series: 'dacapo_process_start_timestamp_seconds{process="a"}', values: 0x19 1200x19 2400x19 3600x30}
      - {series: 'dacapo_last_clean_exit_timestamp_seconds{process="a"}', values: 0x90}
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 1x90}
      - {series: 'dacapo_restarts_total{process="a",cause="crash"}', values: 0x19 1x19 2x19 3x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: [{labels: '{alertname="DacapoCleanLoopStalled"}', value: 1}]
  - name: a loop that was stopped, and is started again
    interval: 1m
    input_series:
      - {series: 'dacapo_exits_total{process="a",outcome="clean",reason="Completed"}', values: 100x80}
      - {series: 'dacapo_run_duration_seconds_count{process="a"}', values: 100x80}
      - {series: 'dacapo_run_duration_seconds_sum{process="a"}', values: 100x80}
      - {series: 'dacapo_process_start_timestamp_seconds{process="a"}', values: 0x59 3600x20}
      - {series: 'dacapo_last_clean_exit_timestamp_seconds{process="a"}', values: 0x80}
      - {series: 'dacapo_process_state{process="a",state="Stopped"}', values: 1x59 0x20}
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 0x59 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 75m
        exp_samples: []
  - name: long batches, which grow as they go
    interval: 1m
    input_series:
      - {series: 'dacapo_exits_total{process="a",outcome="clean",reason="Completed"}', values: 20x200}
      - {series: 'dacapo_run_duration_seconds_count{process="a"}', values: 20x200}
      - {series: 'dacapo_run_duration_seconds_sum{process="a"}', values: 216000x200}
      - {series: 'dacapo_process_start_timestamp_seconds{process="a"}', values: 0x200}
      - {series: 'dacapo_last_clean_exit_timestamp_seconds{process="a"}', values: 0x200}
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 1x200}
      - {series: 'dacapo_process_memory_bytes{process="a"}', values: 0+2097152x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 200m
        exp_samples: []
  - name: a server that once exited clean
    interval: 1m
    input_series:
      - {series: 'dacapo_exits_total{process="a",outcome="clean",reason="Completed"}', values: 1x90}
      - {series: 'dacapo_run_duration_seconds_count{process="a"}', values: 1x90}
      - {series: 'dacapo_run_duration_seconds_sum{process="a"}', values: 1x90}
      - {series: 'dacapo_process_start_timestamp_seconds{process="a"}', values: 0x90}
      - {series: 'dacapo_last_clean_exit_timestamp_seconds{process="a"}', values: 0x90}
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 1x90}
      - {series: 'dacapo_process_ready{process="a"}', values: 1x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples: []
  - name: runs that end before they are ready
    interval: 1m
    input_series:
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 1x20}
      - {series: 'dacapo_process_ready{process="a"}', values: 0x20}
      - {series: 'dacapo_probe_inconclusive{process="a"}', values: 0x20}
      - {series: 'dacapo_last_clean_exit_timestamp_seconds{process="a"}', values: 0+60x20}
      - {series: 'dacapo_process_state{process="b",state="Running"}', values: 1x20}
      - {series: 'dacapo_process_ready{process="b"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - name: a server that is never ready, and what waits for it
    interval: 1m
    input_series:
      - {series: 'dacapo_process_state{process="a",state="Starting"}', values: 1x40}
      - {series: 'dacapo_process_ready{process="a"}', values: 0x40}
      - {series: 'dacapo_process_waiting{process="a",reason="AwaitingNotify"}', values: 1x40}
      - {series: 'dacapo_process_waiting{process="b",reason="WaitingForDependency"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{alertname="DacapoNotReady"}', value: 1}]
  - name: a server that is no longer ready
    interval: 1m
    input_series:
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 1x30}
      - {series: 'dacapo_process_ready{process="a"}', values: 1x10 0x10 1x8}
      - {series: 'dacapo_probe_inconclusive{process="a"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DacapoNotReady"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: []
  - name: a crash loop that is never ready, and trips the flap cap
    interval: 1m
    input_series:
      - {series: 'dacapo_restarts_total{process="a",cause="crash"}', values: 0+1x30}
      - {series: 'dacapo_process_state{process="a",state="Starting"}', values: 1x19 0x10}
      - {series: 'dacapo_process_state{process="a",state="Flapping"}', values: 0x19 1x10}
      - {series: 'dacapo_process_ready{process="a"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="DacapoCrashLooping"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="DacapoFlapping"}', value: 1}]
  - name: a leak with no limit
    interval: 1m
    input_series:
      - {series: 'dacapo_process_memory_bytes{process="a"}', values: 104857600+1048576x240}
      - {series: 'dacapo_process_start_timestamp_seconds{process="a"}', values: 0x240}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="DacapoMemoryLeak"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4h
        exp_samples: [{labels: '{alertname="DacapoMemoryLeak"}', value: 1}]
  - name: a fast leak that nears its limit, and is killed
    interval: 1m
    input_series:
      - {series: 'dacapo_process_memory_bytes{process="a"}', values: 0+20971520x99 1048576x10}
      - {series: 'dacapo_process_memory_limit_bytes{process="a"}', values: 2097152000x110}
      - {series: 'dacapo_process_start_timestamp_seconds{process="a"}', values: 0x99 6000x10}
      - {series: 'dacapo_process_oom_kills_total{process="a"}', values: 0x99 1x10}
      - {series: 'dacapo_exits_total{process="a",outcome="crash",reason="OOMKilled"}', values: 0x99 1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples: [{labels: '{alertname="DacapoMemoryLeak"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 99m
        exp_samples: [{labels: '{alertname="DacapoMemoryLeak"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 105m
        exp_samples: [{labels: '{alertname="DacapoOOMKilled"}', value: 1}]
  - name: a cache that fills
    interval: 1m
    input_series:
      - {series: 'dacapo_process_memory_bytes{process="a"}', values: 0+10485760x59 629145600x180}
      - {series: 'dacapo_process_start_timestamp_seconds{process="a"}', values: 0x240}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 130m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4h
        exp_samples: []
  - name: a process close to its limit
    interval: 1m
    input_series:
      - {series: 'dacapo_process_memory_bytes{process="a"}', values: 95x10}
      - {series: 'dacapo_process_memory_limit_bytes{process="a"}', values: 100x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="DacapoMemoryNearLimit"}', value: 1}]
  - name: a leak that max_memory ends, with a kill
    interval: 1m
    input_series:
      - {series: 'dacapo_exits_total{process="a",outcome="stopped",reason="MemoryReached"}', values: 0x5 1x70}
      - {series: 'dacapo_grace_kills_total{process="a"}', values: 0x5 1x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="DacapoMemoryReached"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: []
  - name: a worker that is killed under a living parent
    interval: 1m
    input_series:
      - {series: 'dacapo_process_oom_kills_total{process="a"}', values: 0x5 1x30}
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 1x35}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="DacapoOOMKilled"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []
  - name: a crash loop for want of memory
    interval: 1m
    input_series:
      - {series: 'dacapo_restarts_total{process="a",cause="crash"}', values: 0+1x30}
      - {series: 'dacapo_process_oom_kills_total{process="a"}', values: 0+1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DacapoOOMKilled"}', value: 1}]
  - name: a job that hangs, and is restarted
    interval: 1m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 0x9 1+1x10 11x30}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 0x4 60+60x15 0x30}
      - {series: 'dacapo_schedule_next_timestamp_seconds{process="a"}', values: 1x50}
      - {series: 'dacapo_schedule_last_success_timestamp_seconds{process="a"}', values: 0x50}
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 1x20 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="DacapoJobHung"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: []
  - name: a nightly job that hangs long before its next slot
    interval: 1m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 0x90}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 0x90}
      - {series: 'dacapo_schedule_next_timestamp_seconds{process="a"}', values: 1x90}
      - {series: 'dacapo_schedule_last_success_timestamp_seconds{process="a"}', values: 0x90}
      - {series: 'dacapo_exits_total{process="a",outcome="clean",reason="Completed"}', values: 20x90}
      - {series: 'dacapo_run_duration_seconds_count{process="a"}', values: 20x90}
      - {series: 'dacapo_run_duration_seconds_sum{process="a"}', values: 6000x90}
      - {series: 'dacapo_process_start_timestamp_seconds{process="a"}', values: 0x90}
      - {series: 'dacapo_last_clean_exit_timestamp_seconds{process="a"}', values: 0x90}
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 1x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples: [{labels: '{alertname="DacapoJobHung"}', value: 1}]
  - name: a hung job that each slot replaces
    interval: 1m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 0x10}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 0x10}
      - {series: 'dacapo_schedule_next_timestamp_seconds{process="a"}', values: 1x10}
      - {series: 'dacapo_schedule_last_success_timestamp_seconds{process="a"}', values: 0x10}
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 1x10}
      - {series: 'dacapo_runs_stopped_in_a_row{process="a"}', values: 0+1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="DacapoJobHung"}', value: 1}]
  - name: a job that runs a little into its next slot
    interval: 1m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 0x20}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 0x9 60+60x4 0x5}
      - {series: 'dacapo_schedule_next_timestamp_seconds{process="a"}', values: 1x20}
      - {series: 'dacapo_schedule_last_success_timestamp_seconds{process="a"}', values: 0x20}
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples: []
  - name: a job that catches up after a restart of the daemon
    interval: 1m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 0x9 _x2 4x70}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 0x9 _x2 0x70}
      - {series: 'dacapo_schedule_next_timestamp_seconds{process="a"}', values: 1x82}
      - {series: 'dacapo_schedule_last_success_timestamp_seconds{process="a"}', values: 0+60x82}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 41m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples: []
  - name: a job behind a failed dependency
    interval: 1m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 0+1x20}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 0+60x20}
      - {series: 'dacapo_schedule_next_timestamp_seconds{process="a"}', values: 1x20}
      - {series: 'dacapo_schedule_last_success_timestamp_seconds{process="a"}', values: 0x20}
      - {series: 'dacapo_process_waiting{process="a",reason="DependencyFailed"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DacapoDependencyFailed"}', value: 1}]
  - name: a job that always overruns, and so misses every other slot
    interval: 1m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 0+1x40}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 0 20 0 20 0 20 0 20 0 20 0 20 0 20 0 20 0 20 0 20 0 20 0 20 0 20 0 20 0 20 0 20 0 20 0 20 0 20 0 20}
      - {series: 'dacapo_schedule_next_timestamp_seconds{process="a"}', values: 1x40}
      - {series: 'dacapo_schedule_last_success_timestamp_seconds{process="a"}', values: 0x40}
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 38m
        exp_samples: [{labels: '{alertname="DacapoSlotsMissed"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 39m
        exp_samples: [{labels: '{alertname="DacapoSlotsMissed"}', value: 1}]
  - name: a job whose first slots passed their deadlines while the daemon was down
    interval: 1m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 2x10}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 7200+60x10}
      - {series: 'dacapo_schedule_next_timestamp_seconds{process="a"}', values: 1x10}
      - {series: 'dacapo_schedule_last_success_timestamp_seconds{process="a"}', values: 0x10}
      - {series: 'dacapo_process_waiting{process="a",reason="Scheduled"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DacapoSlotsMissed"}', value: 1}]
  - name: a nightly job whose image cannot be pulled
    interval: 1m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 0x40}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 0x40}
      - {series: 'dacapo_schedule_next_timestamp_seconds{process="a"}', values: 1x40}
      - {series: 'dacapo_schedule_last_success_timestamp_seconds{process="a"}', values: 0x40}
      - {series: 'dacapo_process_waiting{process="a",reason="ImagePullBackOff"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{alertname="DacapoStuckWaiting"}', value: 1}]
  - name: a frequent job whose image cannot be pulled
    interval: 1m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 0+1x40}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 0+60x40}
      - {series: 'dacapo_schedule_next_timestamp_seconds{process="a"}', values: 1x40}
      - {series: 'dacapo_schedule_last_success_timestamp_seconds{process="a"}', values: 0x40}
      - {series: 'dacapo_process_waiting{process="a",reason="ImagePullBackOff"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{alertname="DacapoSlotsMissed"}', value: 1}]
  - name: a nightly job that waits for a long one
    interval: 1m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 0x40}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 0+60x40}
      - {series: 'dacapo_schedule_next_timestamp_seconds{process="a"}', values: 1x40}
      - {series: 'dacapo_schedule_last_success_timestamp_seconds{process="a"}', values: 0x40}
      - {series: 'dacapo_process_waiting{process="a",reason="WaitingForDependency"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: []
  - name: a job whose schedule is stopped
    interval: 1m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 0+1x5 5x5}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 60x10}
      - {series: 'dacapo_process_state{process="a",state="Stopped"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
  - name: a standby, what waits for it, and a job before its first slot
    interval: 1m
    input_series:
      - {series: 'dacapo_process_waiting{process="a",reason="Standby"}', values: 1x40}
      - {series: 'dacapo_process_waiting{process="b",reason="WaitingForDependency"}', values: 1x40}
      - {series: 'dacapo_process_waiting{process="c",reason="Scheduled"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: []
  - name: an image that cannot be pulled
    interval: 1m
    input_series:
      - {series: 'dacapo_process_waiting{process="a",reason="ImagePullBackOff"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{alertname="DacapoStuckWaiting"}', value: 1}]
  - name: a rollout that halts at a crash loop
    interval: 1m
    input_series:
      - {series: 'dacapo_restarts_total{process="a",cause="crash"}', values: 0+1x30}
      - {series: 'dacapo_rollout_halted', values: 1x30}
      - {series: 'dacapo_process_halts_rollout{process="a"}', values: 1x30}
      - {series: 'dacapo_config_last_reload_successful', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DacapoRolloutHalted"}', value: 1}]
  - name: a halted rollout that is mended
    interval: 1m
    input_series:
      - {series: 'dacapo_restarts_total{process="a",cause="crash"}', values: 0+1x9 9x10}
      - {series: 'dacapo_rollout_halted', values: 1x9 0x10}
      - {series: 'dacapo_process_halts_rollout{process="a"}', values: 1x9 stale}
      - {series: 'dacapo_process_ready{process="a"}', values: 0x9 1x10}
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing"}[20m]))
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DacapoRolloutHalted"}', value: 1}]
  - name: a halted rollout hides no other process
    interval: 1m
    input_series:
      - {series: 'dacapo_restarts_total{process="a",cause="crash"}', values: 0+1x30}
      - {series: 'dacapo_rollout_halted', values: 1x30}
      - {series: 'dacapo_process_halts_rollout{process="b"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DacapoRolloutHalted"}', value: 1}, {labels: '{alertname="DacapoCrashLooping"}', value: 1}]
  - name: an unwritable log, and then a full disk
    interval: 1m
    input_series:
      - {series: 'dacapo_log_writable{process="a"}', values: 0x20}
      - {series: 'dacapo_store_healthy', values: 1x9 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DacapoLogUnwritable"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DacapoStoreUnhealthy"}', value: 1}]
  - name: nodes that are off, as two agents see them
    interval: 1m
    input_series:
      - {series: 'dacapo_node_out_of_service{instance="a",down_node="off"}', values: 0 1x20}
      - {series: 'dacapo_node_out_of_service{instance="b",down_node="off"}', values: 0 1x20}
      - {series: 'dacapo_node_out_of_service{instance="a",down_node="waiting"}', values: 0x20}
      - {series: 'dacapo_node_watch_healthy{instance="c"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DacapoNodeOutOfService"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DacapoNodeOutOfService"}', value: 1}
          - {labels: '{alertname="DacapoFailoverStalled"}', value: 1}
          - {labels: '{alertname="DacapoNodeWatchDown"}', value: 1}
  - name: a kill after the grace period
    interval: 1m
    input_series:
      - {series: 'dacapo_grace_kills_total{process="a"}', values: 0x5 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="DacapoKilledAfterGrace"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []
