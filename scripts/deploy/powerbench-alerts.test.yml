# promtool test rules powerbench-alerts.test.yml
rule_files: [powerbench-alerts.yml]
evaluation_interval: 30m
tests:
  - name: bad verdicts alert at once, and end with a pass
    interval: 5m
    input_series:
      - {series: 'powerbench_verdict{uuid="a", host="n1"}', values: 0x11 2x11 0x12}
      - {series: 'powerbench_verdict{uuid="b", host="n1"}', values: 0x11 1x11 0x12}
    alert_rule_test:
      - {eval_time: 30m, alertname: GpuFailed, exp_alerts: []}
      - {eval_time: 30m, alertname: GpuWarning, exp_alerts: []}
      - eval_time: 1h
        alertname: GpuFailed
        exp_alerts:
          - exp_labels: {severity: critical, uuid: a, host: n1}
            exp_annotations: {summary: "a on n1 failed its check. powerbench_finding has the diagnosis."}
      - eval_time: 1h
        alertname: GpuWarning
        exp_alerts:
          - exp_labels: {severity: warning, uuid: b, host: n1}
            exp_annotations: {summary: "b on n1 has a warning. powerbench_finding has the diagnosis."}
      - {eval_time: 2h, alertname: GpuFailed, exp_alerts: []}
      - {eval_time: 2h, alertname: GpuWarning, exp_alerts: []}

  - name: a GPU that is busy for three nights alerts, and a new one does not
    interval: 5m
    input_series:
      - {series: 'powerbench_verdict{uuid="a", host="n1"}', values: 3x800}
      - {series: 'powerbench_finding{uuid="a", host="n1", diagnosis="busy"}', values: 1x800}
      - {series: 'powerbench_verdict{uuid="b", host="n1"}', values: 3x800}
      - {series: 'powerbench_finding{uuid="b", host="n1", diagnosis="too-little-history"}', values: 1x800}
    alert_rule_test:
      - {eval_time: 49h, alertname: GpuNotJudged, exp_alerts: []}
      - eval_time: 61h
        alertname: GpuNotJudged
        exp_alerts:
          - exp_labels: {severity: warning, uuid: a, host: n1}
            exp_annotations: {summary: "a on n1 was busy or could not be checked for three nights."}

  - name: a pass that is no longer renewed alerts
    interval: 5m
    input_series:
      - {series: 'powerbench_last_check_timestamp_seconds{uuid="a", host="n1"}', values: 0x500}
      - {series: 'powerbench_last_check_timestamp_seconds{uuid="b", host="n1"}', values: 0x287 86400x212}
    alert_rule_test:
      - {eval_time: 35h, alertname: GpuCheckStopped, exp_alerts: []}
      - eval_time: 37h
        alertname: GpuCheckStopped
        exp_alerts:
          - exp_labels: {severity: warning, uuid: a, host: n1}
            exp_annotations: {summary: "a on n1 has had no check for 36 hours."}

  - name: a check that is killed alerts after its deadline, and one that ends does not
    interval: 5m
    input_series:
      - {series: 'powerbench_check_deadline_timestamp_seconds{instance="n1"}', values: 2400x23 stale}
      - {series: 'powerbench_check_deadline_timestamp_seconds{instance="n2"}', values: 2400x6 stale}
    alert_rule_test:
      - {eval_time: 30m, alertname: GpuCheckKilled, exp_alerts: []}
      - eval_time: 1h
        alertname: GpuCheckKilled
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: "A check on n1 began and did not end. Its verdicts are from before that."}
      - {eval_time: 2h, alertname: GpuCheckKilled, exp_alerts: []}

  - name: a check that could not do its work alerts
    interval: 5m
    input_series:
      - {series: 'powerbench_errors{instance="n1"}', values: 1x12}
      - {series: 'powerbench_errors{instance="n2"}', values: 0x12}
    alert_rule_test:
      - eval_time: 30m
        alertname: GpuCheckError
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: "powerbench on n1 could not do all its work. Its stderr says why."}

  - name: a node that is missed twice alerts, whatever the reasons
    interval: 5m
    input_series:
      - {series: 'powerbench_node_checked{host="n1", state="down"}', values: 0x287 stale}
      - {series: 'powerbench_node_checked{host="n1", state="timed-out"}', values: _x288 0x200}
      - {series: 'powerbench_node_checked{host="n2", state="done"}', values: 1x500}
    alert_rule_test:
      - {eval_time: 25h, alertname: GpuNodeNotChecked, exp_alerts: []}
      - eval_time: 37h
        alertname: GpuNodeNotChecked
        exp_alerts:
          - exp_labels: {severity: warning, host: n1}
            exp_annotations: {summary: "`powerbench fleet` could not check n1 on two nights."}

  - name: metrics that vanish alert
    interval: 5m
    input_series:
      - {series: 'powerbench_overall_verdict{instance="n1"}', values: 0x11 stale}
      - {series: 'powerbench_overall_verdict{instance="n2"}', values: 0x500}
    alert_rule_test:
      - {eval_time: 90m, alertname: GpuCheckMetricsGone, exp_alerts: []}
      - eval_time: 3h
        alertname: GpuCheckMetricsGone
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: "n1 no longer gives powerbench's metrics."}
      - {eval_time: 37h, alertname: GpuChecksAbsent, exp_alerts: []}

  - name: a site with no metrics at all alerts
    interval: 5m
    input_series:
      - {series: 'up', values: 1x500}
    alert_rule_test:
      - {eval_time: 35h, alertname: GpuChecksAbsent, exp_alerts: []}
      - eval_time: 37h
        alertname: GpuChecksAbsent
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No target has given powerbench's metrics for 36 hours."}
