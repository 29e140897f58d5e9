# An outage raises one of these for a process, and a healthy node none. Each has an entry in docs/runbook.md.
#
# Keep them in one group, and in this order. Prometheus evaluates a group from the top, and a rule looks in ALERTS to
# give way to those above it, which are nearer to the cause.
groups:
  - name: dacapo
    rules:
      - alert: DacapoRolloutHalted
        expr: |-
          dacapo_process_halts_rollout == 1 and on (job, instance) dacapo_rollout_halted == 1
          or on (job, instance) dacapo_rollout_halted == 1
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "A rollout on {{ $labels.instance }} has halted{{ with $labels.process }} at {{ . }}{{ end }}"
          runbook: docs/runbook.md#dacaporollouthalted
      - alert: DacapoLimitReached
        expr: |-
          dacapo_process_state{state="Failed"} == 1
          unless on (job, instance, process) ALERTS{alertname="DacapoRolloutHalted"}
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
      - alert: DacapoFlapping
        expr: |-
          (
            dacapo_process_state{state="Flapping"} == 1
            or max_over_time(dacapo_process_state{state="Flapping"}[2m]) == 1
            unless on (job, instance, process) dacapo_process_state{state=~"Stopped|Succeeded|Failed|Quarantined"} == 1
          )
          unless on (job, instance, process) ALERTS{alertname="DacapoRolloutHalted"}
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} has tripped the flap cap"
          runbook: docs/runbook.md#dacapoflapping
      - alert: DacapoOOMKilled
        expr: |-
          (
            increase(dacapo_process_oom_kills_total[15m]) > 0
            or sum without (outcome, reason) (increase(dacapo_exits_total{outcome="crash",reason="OOMKilled"}[15m])) > 0
          )
          unless on (job, instance, process) dacapo_process_state{state="Stopped"} == 1
          unless on (job, instance, process) ALERTS{alertname=~"Dacapo(RolloutHalted|LimitReached|Quarantined|Flapping)"}
        for: 15s
        labels: {severity: warning}
        annotations:
          summary: "The kernel has killed in {{ $labels.process }} on {{ $labels.instance }} for want of memory"
          runbook: docs/runbook.md#dacapooomkilled
      # The crashes that another alert has told of are no news once the process is mended.
      - alert: DacapoCrashLooping
        expr: |-
          increase(dacapo_restarts_total{cause="crash"}[30m]) > 3
          and increase(dacapo_restarts_total{cause="crash"}[10m]) > 0
          unless on (job, instance, process) dacapo_process_state{state=~"Stopped|Succeeded"} == 1
          unless on (job, instance, process) ALERTS{alertname=~"Dacapo(RolloutHalted|LimitReached|Quarantined|Flapping|OOMKilled)"}
          unless on (job, instance, process) (
            max_over_time(ALERTS{alertname=~"Dacapo(RolloutHalted|LimitReached|Quarantined|Flapping)", alertstate="firing"}[10m])
            and on (job, instance, process) dacapo_process_ready == 1
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} keeps crashing"
          runbook: docs/runbook.md#dacapocrashlooping
      - alert: DacapoMemoryReached
        expr: |-
          increase(dacapo_exits_total{outcome="stopped",reason="MemoryReached"}[1h]) > 0
          unless on (job, instance, process) dacapo_process_state{state="Stopped"} == 1
          unless on (job, instance, process) ALERTS{alertname=~"Dacapo(RolloutHalted|LimitReached|Quarantined|Flapping|OOMKilled|CrashLooping)"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} was restarted for passing max_memory"
          runbook: docs/runbook.md#dacapomemoryreached
      # The least that one run used has risen four times in a row, at one of three paces. A daily peak is no leak, and nor
      # is the memory of a job or a batch, which goes when the run ends.
      - alert: DacapoMemoryLeak
        expr: |-
          (
            count_over_time((
              min_over_time(dacapo_process_memory_bytes[10m])
              > 1.01 * min_over_time(dacapo_process_memory_bytes[10m] offset 10m) + 128 * 2^20
            )[40m:10m]) >= 4 and time() - dacapo_process_start_timestamp_seconds > 40 * 60
            or count_over_time((
              min_over_time(dacapo_process_memory_bytes[30m])
              > 1.01 * min_over_time(dacapo_process_memory_bytes[30m] offset 30m) + 16 * 2^20
            )[2h:30m]) >= 4 and time() - dacapo_process_start_timestamp_seconds > 2 * 3600
            or count_over_time((
              min_over_time(dacapo_process_memory_bytes[30m])
              > 1.01 * min_over_time(dacapo_process_memory_bytes[30m] offset 6h) + 16 * 2^20
            )[1d:6h]) >= 4 and time() - dacapo_process_start_timestamp_seconds > 86400
          )
          unless (dacapo_process_memory_bytes < 1.02 * max_over_time(dacapo_process_memory_bytes[30m] offset 1d)
            and time() - dacapo_process_start_timestamp_seconds > 86400)
          unless dacapo_schedule_missed_total
          unless on (job, instance, process) dacapo_exits_total{outcome="clean"} >= 10
          unless on (job, instance, process) ALERTS{alertname=~"Dacapo(RolloutHalted|LimitReached|Quarantined|Flapping|OOMKilled|MemoryReached)"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The memory of {{ $labels.process }} on {{ $labels.instance }} keeps growing"
          runbook: docs/runbook.md#dacapomemoryleak
      - alert: DacapoMemoryNearLimit
        expr: |-
          dacapo_process_memory_bytes / (dacapo_process_memory_limit_bytes > 0) > 0.9
          unless on (job, instance, process) ALERTS{alertname=~"Dacapo(RolloutHalted|LimitReached|Quarantined|Flapping|OOMKilled|CrashLooping|MemoryReached|MemoryLeak)", alertstate="firing"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory limit"
          runbook: docs/runbook.md#dacapomemorynearlimit
      # With overlap = "replace" no slot waits for a hung job, but each stops it.
      - alert: DacapoJobHung
        expr: |-
          (
            dacapo_schedule_overdue_seconds > 900
            or dacapo_schedule_overdue_seconds > 0 and increase(dacapo_schedule_missed_total[1h]) > 0
            or dacapo_runs_stopped_in_a_row >= 3
            or time() - dacapo_process_start_timestamp_seconds > 3600
            and time() - dacapo_process_start_timestamp_seconds > 5 * dacapo_run_duration_seconds_sum / dacapo_run_duration_seconds_count
            and dacapo_run_duration_seconds_count >= 3
          )
          and dacapo_schedule_missed_total
          and on (job, instance, process) dacapo_process_state{state=~"Starting|Running|Stopping"} == 1
          unless on (job, instance, process) ALERTS{alertname=~"Dacapo(RolloutHalted|LimitReached|Quarantined|Flapping|OOMKilled|CrashLooping|MemoryReached)"}
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "The job {{ $labels.process }} on {{ $labels.instance }} does not finish"
          runbook: docs/runbook.md#dacapojobhung
      - alert: DacapoDependencyFailed
        expr: |-
          dacapo_process_waiting{reason="DependencyFailed"} == 1
          unless on (job, instance, process) ALERTS{alertname=~"Dacapo(RolloutHalted|LimitReached|Quarantined|Flapping)"}
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} waits for a dependency that needs an operator"
          runbook: docs/runbook.md#dacapodependencyfailed
      # A job that has caught up after one gap, such as a restart of the daemon, needs nobody. Short slots or
      # deadlines keep DacapoJobHung and DacapoDependencyFailed pending on and off, so this gives way only once they fire.
      - alert: DacapoSlotsMissed
        expr: |-
          (
            increase(dacapo_schedule_missed_total[1h]) > 0
            and (dacapo_schedule_overdue_seconds > 0 or time() - dacapo_schedule_last_success_timestamp_seconds > 3600)
            or increase(dacapo_schedule_missed_total[30m]) > 0 and increase(dacapo_schedule_missed_total[30m] offset 30m) > 0
            or dacapo_schedule_overdue_seconds > 900 and increase(dacapo_schedule_missed_total[1d]) > 0
            or dacapo_schedule_overdue_seconds > 900 unless on (job, instance, process) dacapo_process_waiting{reason!="Scheduled"}
            or dacapo_schedule_overdue_seconds > 86400
          )
          and dacapo_schedule_next_timestamp_seconds
          unless on (job, instance, process) ALERTS{alertname=~"Dacapo(RolloutHalted|LimitReached|Quarantined|Flapping|OOMKilled|CrashLooping)"}
          unless on (job, instance, process) max_over_time(ALERTS{alertname=~"Dacapo(RolloutHalted|LimitReached|Quarantined|Flapping|JobHung|DependencyFailed)", alertstate="firing"}[1h])
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "The job {{ $labels.process }} on {{ $labels.instance }} is missing its slots"
          runbook: docs/runbook.md#dacaposlotsmissed
      # Only a process with probes has dacapo_probe_inconclusive. Any other that is Running just waits for ready_after.
      - alert: DacapoNotReady
        expr: |-
          dacapo_process_ready == 0
          and on (job, instance, process) (
            dacapo_process_state{state="Starting"} == 1
            or dacapo_process_state{state="Running"} == 1 and on (job, instance, process) dacapo_probe_inconclusive
          )
          unless time() - dacapo_last_clean_exit_timestamp_seconds < 300
          unless dacapo_schedule_missed_total
          unless on (job, instance, process) ALERTS{alertname=~"Dacapo(RolloutHalted|LimitReached|Quarantined|Flapping|OOMKilled|CrashLooping|MemoryReached)"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} is not ready"
          runbook: docs/runbook.md#dacaponotready
      # A loop that was at rest gets time for its first batch. Once this has fired, a restart alone does not clear it.
      - alert: DacapoCleanLoopStalled
        expr: |-
          time() - dacapo_last_clean_exit_timestamp_seconds > 1800
          unless time() - dacapo_last_clean_exit_timestamp_seconds
            < 5 * dacapo_run_duration_seconds_sum / dacapo_run_duration_seconds_count
          unless dacapo_schedule_missed_total
          and on (job, instance, process) dacapo_exits_total{outcome="clean"} >= 10
          and on (job, instance, process) dacapo_process_state{state=~"Starting|Running|Stopping|CrashLoopBackOff"} == 1
          and on (job, instance, process) (
            time() - dacapo_process_start_timestamp_seconds > 1800
            unless time() - dacapo_process_start_timestamp_seconds < 5 * dacapo_run_duration_seconds_sum / dacapo_run_duration_seconds_count
            or increase(dacapo_restarts_total{cause="crash"}[2h]) > 1.5
            or max_over_time(ALERTS{alertname="DacapoCleanLoopStalled", alertstate="firing"}[1h])
          )
          unless on (job, instance, process) ALERTS{alertname=~"Dacapo(RolloutHalted|LimitReached|Quarantined|Flapping|OOMKilled|CrashLooping|MemoryReached|NotReady)", alertstate="firing"}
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
      # The series do not say whom a process waits for, so a likely cause on the same node stands for it.
      - alert: DacapoStuckWaiting
        expr: |-
          dacapo_process_waiting{reason!~"Scheduled|Standby|WaitingForTurn|DependencyFailed"} == 1
          unless on (job, instance, process) dacapo_process_state{state="Starting"} == 1
          unless (
            dacapo_process_waiting{reason=~"WaitingForDependency|PodInitializing"}
            and on (job, instance, process) dacapo_schedule_missed_total
          )
          unless on (job, instance, process) ALERTS{alertname=~"Dacapo(RolloutHalted|LimitReached|Quarantined|Flapping|OOMKilled|CrashLooping|SlotsMissed)"}
          unless (
            dacapo_process_waiting{reason=~"WaitingForDependency|PodInitializing"}
            and on (job, instance) (
              dacapo_process_waiting{reason=~"Standby|AcquiringLease|PullingImage|ImagePullBackOff"}
              or ALERTS{alertname=~"Dacapo(RolloutHalted|Flapping|OOMKilled|CrashLooping|JobHung|NotReady)", alertstate="firing"}
            )
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} has not started: {{ $labels.reason }}"
          runbook: docs/runbook.md#dacapostuckwaiting
      - alert: DacapoStoreUnhealthy
        expr: >-
          dacapo_store_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "dacapo on {{ $labels.instance }} cannot write its state"
          runbook: docs/runbook.md#dacapostoreunhealthy
      # A full disk is one outage, however many logs are on it.
      - alert: DacapoLogUnwritable
        expr: |-
          dacapo_log_writable == 0
          unless on (job, instance) dacapo_store_healthy == 0
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "The log of {{ $labels.process }} on {{ $labels.instance }} cannot be written"
          runbook: docs/runbook.md#dacapologunwritable
      # Ending a run that is in trouble often takes a kill, which is then no news.
      - alert: DacapoKilledAfterGrace
        expr: |-
          increase(dacapo_grace_kills_total[15m]) > 0
          unless on (job, instance, process) max_over_time(
            ALERTS{alertname=~"Dacapo(RolloutHalted|LimitReached|Quarantined|Flapping|OOMKilled|CrashLooping|MemoryReached|JobHung|NotReady|CleanLoopStalled)", alertstate="firing"}[20m]
          )
        for: 15s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} did not stop within its grace period, and was killed"
          runbook: docs/runbook.md#dacapokilledaftergrace
      - alert: DacapoNetworkUnhealthy
        expr: >-
          dacapo_network_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "dacapo on {{ $labels.instance }} cannot set the rules of its Services, or publish a port"
          runbook: docs/runbook.md#dacaponetworkunhealthy
      - alert: DacapoReloadFailed
        expr: |-
          dacapo_config_last_reload_successful == 0
          unless on (job, instance) dacapo_rollout_halted == 1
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
      - alert: DacapoPodEvictionFailing
        expr: >-
          increase(dacapo_pod_evictions_total{result="error"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "dacapo on {{ $labels.instance }} cannot evict pods in {{ $labels.namespace }}"
          runbook: docs/runbook.md#dacapopodevictionfailing
      - alert: DacapoNodeOutOfService
        # Every agent reports the same nodes.
        expr: >-
          max by (down_node) (dacapo_node_out_of_service) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.down_node }} is out of service, and its pods are being freed"
          runbook: docs/runbook.md#dacaponodeoutofservice
      - alert: DacapoFailoverStalled
        expr: >-
          max by (down_node) (dacapo_node_out_of_service) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.down_node }} is said to be off, but is not out of service"
          runbook: docs/runbook.md#dacapofailoverstalled
      - alert: DacapoNodeWatchDown
        expr: >-
          dacapo_node_watch_healthy == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "dacapo on {{ $labels.instance }} cannot watch for nodes that are off"
          runbook: docs/runbook.md#dacaponodewatchdown
      - alert: DacapoPodWatchDown
        expr: >-
          dacapo_pod_watch_healthy == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "dacapo on {{ $labels.instance }} cannot watch its pods"
          runbook: docs/runbook.md#dacapopodwatchdown
