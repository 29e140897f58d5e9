# A healthy clean loop fires none of these. Each has an entry in docs/runbook.md.
groups:
  - name: dacapo
    rules:
      - alert: DacapoCrashLooping
        expr: >-
          increase(dacapo_restarts_total{cause="crash"}[30m]) > 3
          and increase(dacapo_restarts_total{cause="crash"}[10m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} keeps crashing"
          runbook: docs/runbook.md#dacapocrashlooping
      - alert: DacapoFlapping
        expr: >-
          max_over_time(dacapo_process_state{state="Flapping"}[2m]) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} has tripped the flap cap"
          runbook: docs/runbook.md#dacapoflapping
      - alert: DacapoLimitReached
        expr: >-
          dacapo_process_state{state="Failed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} has failed, and will not be retried"
          runbook: docs/runbook.md#dacapolimitreached
      - alert: DacapoQuarantined
        expr: >-
          dacapo_process_state{state="Quarantined"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} is quarantined"
          runbook: docs/runbook.md#dacapoquarantined
      - alert: DacapoCleanLoopStalled
        expr: >-
          increase(dacapo_exits_total{outcome="clean"}[6h]) > 36
          and increase(dacapo_exits_total{outcome="clean"}[30m]) == 0
          unless ignoring (outcome, reason, state) dacapo_process_state{state=~"Stopped|Succeeded|Pending"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} has stopped finishing batches"
          runbook: docs/runbook.md#dacapocleanloopstalled
      - alert: DacapoCleanLoopSpinning
        expr: >-
          rate(dacapo_restarts_total{cause="clean"}[5m]) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} loops more than ten times a second"
          runbook: docs/runbook.md#dacapocleanloopspinning
      - alert: DacapoStoreUnhealthy
        expr: >-
          dacapo_store_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "dacapo on {{ $labels.instance }} cannot write its state"
          runbook: docs/runbook.md#dacapostoreunhealthy
      - alert: DacapoNetworkUnhealthy
        expr: >-
          dacapo_network_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "dacapo on {{ $labels.instance }} cannot set the rules of its Services, or publish a port"
          runbook: docs/runbook.md#dacaponetworkunhealthy
      - alert: DacapoReloadFailed
        expr: >-
          dacapo_config_last_reload_successful == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "dacapo on {{ $labels.instance }} refused its last reload"
          runbook: docs/runbook.md#dacaporeloadfailed
      - alert: DacapoPodCrashLooping
        expr: >-
          increase(dacapo_pod_restarts_total{cause="crash"}[30m]) > 3
          and increase(dacapo_pod_restarts_total{cause="crash"}[10m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} keeps crashing"
          runbook: docs/runbook.md#dacapopodcrashlooping
      - alert: DacapoPodFailed
        expr: >-
          dacapo_pod_state{state="Failed"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has failed"
          runbook: docs/runbook.md#dacapopodfailed
      - alert: DacapoPodStuck
        expr: >-
          dacapo_pod_state{state="Pending"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has not started"
          runbook: docs/runbook.md#dacapopodstuck
      - alert: DacapoPodEvictionHeld
        expr: >-
          increase(dacapo_pod_evictions_total{result="owner_backoff"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Evictions in {{ $labels.namespace }} are being held back"
          runbook: docs/runbook.md#dacapopodevictionheld
      - alert: DacapoPodWatchDown
        expr: >-
          dacapo_pod_watch_healthy == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "dacapo on {{ $labels.instance }} cannot watch its pods"
          runbook: docs/runbook.md#dacapopodwatchdown
