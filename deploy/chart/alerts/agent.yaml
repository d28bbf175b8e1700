groups:
  - name: hostcap-agent
    rules:
      - alert: HostcapProbeFailing
        # Both, so that a long --interval alone does not fire it.
        expr: hostcap_probe_age_seconds > 900 and increase(hostcap_probe_failures_total[1h]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} cannot probe its host, so its labels may be out of date.
      - alert: HostcapProbeStuck
        expr: hostcap_probe_age_seconds > 7200 unless increase(hostcap_probe_failures_total[1h]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} has not finished a probe for two hours.
      - alert: HostcapLabellingFailing
        expr: sum without (reason) (increase(hostcap_label_errors_total[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} cannot write its Node's labels.
      - alert: HostcapLabelsContested
        expr: increase(hostcap_label_writes_total[30m]) > 4
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The labels of {{ $labels.node }} keep changing.
