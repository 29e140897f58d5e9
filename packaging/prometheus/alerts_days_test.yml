# promtool test rules alerts_days_test.yml
# These cases last for days, so the rules are evaluated less often.
rule_files: [alerts.yml]
evaluation_interval: 30m
tests:
  - name: a loop that stays hung
    interval: 5m
    input_series:
      - {series: 'dacapo_exits_total{process="a",outcome="clean",reason="Completed"}', values: 100x870}
      - {series: 'dacapo_run_duration_seconds_count{process="a"}', values: 100x870}
      - {series: 'dacapo_run_duration_seconds_sum{process="a"}', values: 100x870}
      - {series: 'dacapo_process_start_timestamp_seconds{process="a"}', values: 0x870}
      - {series: 'dacapo_last_clean_exit_timestamp_seconds{process="a"}', values: 0x870}
      - {series: 'dacapo_process_state{process="a",state="Running"}', values: 1x870}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 7h
        exp_samples: [{labels: '{alertname="DacapoCleanLoopStalled"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3d
        exp_samples: [{labels: '{alertname="DacapoCleanLoopStalled"}', value: 1}]
  - name: a slow leak
    interval: 5m
    input_series:
      - {series: 'dacapo_process_memory_bytes{process="a"}', values: 209715200+524288x600}
      - {series: 'dacapo_process_start_timestamp_seconds{process="a"}', values: 0x600}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12h
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 31h
        exp_samples: [{labels: '{alertname="DacapoMemoryLeak"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2d
        exp_samples: [{labels: '{alertname="DacapoMemoryLeak"}', value: 1}]
  - name: memory that follows the load of each day
    interval: 5m
    input_series:
      - {series: 'dacapo_process_memory_bytes{process="a"}', values: 524288000x95 524288000+10485760x47 1027604480x47 1027604480-10485760x47 524288000x47 524288000x95 524288000+10485760x47 1027604480x47 1027604480-10485760x47 524288000x47}
      - {series: 'dacapo_process_start_timestamp_seconds{process="a"}', values: -864000x580}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35h
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 36h
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40h
        exp_samples: []
  - name: a nightly job that misses its deadline each night
    interval: 5m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 0x23 1x287 2x287}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 0x11 300+300x590}
      - {series: 'dacapo_schedule_next_timestamp_seconds{process="a"}', values: 1x600}
      - {series: 'dacapo_schedule_last_success_timestamp_seconds{process="a"}', values: 0x600}
      - {series: 'dacapo_process_state{process="a",state="Succeeded"}', values: 1x600}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="DacapoSlotsMissed"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20h
        exp_samples: [{labels: '{alertname="DacapoSlotsMissed"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2d
        exp_samples: [{labels: '{alertname="DacapoSlotsMissed"}', value: 1}]
  - name: a weekly job that has missed a slot, and still waits behind after
    interval: 5m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 0x11 1x400}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 601200+300x410}
      - {series: 'dacapo_schedule_next_timestamp_seconds{process="a"}', values: 1x410}
      - {series: 'dacapo_schedule_last_success_timestamp_seconds{process="a"}', values: 0x410}
      - {series: 'dacapo_process_waiting{process="a",reason="WaitingForDependency"}', values: 1x410}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="DacapoSlotsMissed"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30h
        exp_samples: [{labels: '{alertname="DacapoSlotsMissed"}', value: 1}]
  - name: a nightly job between its slots
    interval: 5m
    input_series:
      - {series: 'dacapo_schedule_missed_total{process="a"}', values: 0x300}
      - {series: 'dacapo_schedule_overdue_seconds{process="a"}', values: 0x300}
      - {series: 'dacapo_schedule_next_timestamp_seconds{process="a"}', values: 1x300}
      - {series: 'dacapo_schedule_last_success_timestamp_seconds{process="a"}', values: 0x300}
      - {series: 'dacapo_exits_total{process="a",outcome="clean",reason="Completed"}', values: 20x300}
      - {series: 'dacapo_run_duration_seconds_count{process="a"}', values: 20x300}
      - {series: 'dacapo_run_duration_seconds_sum{process="a"}', values: 6000x300}
      - {series: 'dacapo_process_start_timestamp_seconds{process="a"}', values: 0x300}
      - {series: 'dacapo_last_clean_exit_timestamp_seconds{process="a"}', values: 0x300}
      - {series: 'dacapo_process_state{process="a",state="Succeeded"}', values: 1x300}
      - {series: 'dacapo_process_ready{process="a"}', values: 0x300}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 23h
        exp_samples: []
