# Prometheus alert rules for the metrics of `powerbench check --prometheus`. Name this file under `rule_files`.
# The times suit one check a day. To test a change: promtool test rules powerbench-alerts.test.yml
groups:
  - name: powerbench
    rules:
      - alert: GpuFailed
        expr: powerbench_verdict == 2
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.host }} failed its check. powerbench_finding has the diagnosis."

      - alert: GpuWarning
        expr: powerbench_verdict == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.host }} has a warning. powerbench_finding has the diagnosis."

      # A new GPU is inconclusive for five nights, and needs nobody.
      - alert: GpuNotJudged
        expr: >
          powerbench_verdict == 3
          and ignoring (diagnosis) powerbench_finding{diagnosis!="too-little-history"}
        for: 60h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.host }} was busy or could not be checked for three nights."

      # The verdict in a file stays as it is when the check stops running.
      - alert: GpuCheckStopped
        expr: time() - powerbench_last_check_timestamp_seconds > 36 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.host }} has had no check for 36 hours."

      # A check that was killed outright, or that is stuck, leaves the earlier verdict and its own deadline.
      - alert: GpuCheckKilled
        expr: time() > powerbench_check_deadline_timestamp_seconds
        labels: {severity: warning}
        annotations:
          summary: "A check on {{ $labels.instance }} began and did not end. Its verdicts are from before that."

      - alert: GpuCheckError
        expr: powerbench_errors > 0
        labels: {severity: warning}
        annotations:
          summary: "powerbench on {{ $labels.instance }} could not do all its work. Its stderr says why."

      - alert: GpuNodeNotChecked
        expr: max without (state) (powerbench_node_checked) == 0
        for: 36h
        labels: {severity: warning}
        annotations:
          summary: "`powerbench fleet` could not check {{ $labels.host }} on two nights."

      # A file that is deleted, or an exporter that stops, would end every alert above.
      - alert: GpuCheckMetricsGone
        expr: last_over_time(powerbench_overall_verdict[7d]) unless powerbench_overall_verdict
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} no longer gives powerbench's metrics."

      - alert: GpuChecksAbsent
        expr: absent(powerbench_overall_verdict)
        for: 36h
        labels: {severity: warning}
        annotations:
          summary: "No target has given powerbench's metrics for 36 hours."
