groups:
  - name: hostcap-controller
    rules:
      - alert: HostcapNoLeader
        expr: absent(hostcap_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller leads, so no class status is being kept true.
      - alert: HostcapReconcileFailing
        expr: sum by (reason) (increase(hostcap_reconcile_errors_total{reason!="conflict"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller keeps failing to write classes ({{ $labels.reason }}).
      - alert: HostcapClassPending
        expr: max by (class) (hostcap_class_phase{phase="Pending"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Class {{ $labels.class }} has been Pending for an hour.
      - alert: HostcapClassHasNoNodes
        expr: >-
          max by (class) (hostcap_class_available_nodes) == 0
          unless max by (class) (hostcap_class_phase{phase="Terminating"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No node can run a VM of class {{ $labels.class }}.
      - alert: HostcapClassDrifted
        expr: max by (class) (hostcap_class_drifted) == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The nodes of class {{ $labels.class }} no longer give the CPU that it froze.
      - alert: HostcapStaleLabels
        expr: max(hostcap_nodes_with_stale_labels) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Nodes whose labels predate their last boot: {{ $value }}."
      - alert: HostcapCertificateExpiring
        expr: min(hostcap_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: The webhooks' certificate expires within a week.
