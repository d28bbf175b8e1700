# For `promtool test rules`: three hours of a healthy cluster, and of one with every fault.
rule_files:
  - ../../../deploy/chart/alerts/agent.yaml
  - ../../../deploy/chart/alerts/controller.yaml
  - ../../../deploy/chart/alerts/vms.yaml
tests:
  - interval: 1m
    input_series:
      - {series: 'hostcap_leader{pod="a"}', values: 1+0x180}
      - {series: 'hostcap_leader{pod="b"}', values: 0+0x180}
      - {series: 'hostcap_class_phase{class="c",phase="Pending"}', values: 0+0x180}
      - {series: 'hostcap_class_available_nodes{class="c"}', values: 3+0x180}
      - {series: 'hostcap_class_phase{class="going",phase="Terminating"}', values: 1+0x180}
      - {series: 'hostcap_class_available_nodes{class="going"}', values: 0+0x180}
      - {series: 'hostcap_class_drifted{class="c"}', values: 0+0x180}
      - {series: 'hostcap_nodes_with_stale_labels', values: 0+0x170 1+0x10}
      - {series: 'hostcap_reconcile_errors_total{reason="conflict"}', values: 0+1x180}
      - {series: 'hostcap_certificate_expiry_timestamp_seconds', values: 2592000+0x180}
      - {series: 'hostcap_probe_age_seconds{node="n"}', values: 1800+0x180}
      - {series: 'hostcap_probe_failures_total{node="n"}', values: 2+0x180}
      - {series: 'hostcap_label_errors_total{node="n",reason="unreachable"}', values: 0+0x165 4+0x15}
      - {series: 'hostcap_label_writes_total{node="n"}', values: 1+0x180}
      - {series: 'hostcap_vm_watch_current', values: 1+0x177 0 1 1}
      - {series: 'hostcap_vm_migration_targets{namespace="a",name="fine"}', values: 2+0x180}
      - {series: 'hostcap_vm_migration_targets{namespace="a",name="never"}', values: 0+0x180}
      - {series: 'hostcap_vm_migration_targets{namespace="a",name="unsure"}', values: 1+0x60 0+0x120}
      - {series: 'hostcap_vm_unknown_migration_targets{namespace="a",name="unsure"}', values: 1+0x180}
      - {series: 'hostcap_node_drainable{node="n"}', values: 1+0x180}
      - {series: 'hostcap_node_drainable{node="unsure"}', values: 0+0x130 1 0+0x48}
      - {series: 'hostcap_node_drain_unknown{node="unsure"}', values: 1+0x130 0 1+0x48}
      - {series: 'hostcap_reserve_kept', values: 1+0x170 0+0x10}
      - {series: 'hostcap_reserve_unknown', values: 0+0x180}
      - {series: 'hostcap_textfile_timestamp_seconds', values: 0+60x180}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'hostcap_leader{pod="a"}', values: 0+0x180}
      - {series: 'hostcap_class_phase{class="c",phase="Pending"}', values: 1+0x180}
      - {series: 'hostcap_class_available_nodes{class="c"}', values: 0+0x180}
      - {series: 'hostcap_class_drifted{class="c"}', values: 1+0x180}
      - {series: 'hostcap_nodes_with_stale_labels', values: 1+0x180}
      - {series: 'hostcap_reconcile_errors_total{reason="denied"}', values: 0+1x180}
      - {series: 'hostcap_certificate_expiry_timestamp_seconds', values: 86400+0x180}
      - {series: 'hostcap_probe_age_seconds{node="failing"}', values: 0+60x180}
      - {series: 'hostcap_probe_failures_total{node="failing"}', values: 0+1x180}
      - {series: 'hostcap_probe_age_seconds{node="stuck"}', values: 0+60x180}
      - {series: 'hostcap_probe_failures_total{node="stuck"}', values: 0+0x180}
      - {series: 'hostcap_label_errors_total{node="n",reason="denied"}', values: 0+1x180}
      - {series: 'hostcap_label_writes_total{node="n"}', values: 0+1x180}
      - {series: 'hostcap_vm_watch_current', values: 0+0x180}
      - {series: 'hostcap_vm_migration_targets{namespace="a",name="lost"}', values: 1+0x60 0+0x120}
      - {series: 'hostcap_vms_without_target{state="stuck",cause="features"}', values: 1+0x180}
      - {series: 'hostcap_vms_without_target{state="unknown",cause="evidence"}', values: 1+0x180}
      - {series: 'hostcap_node_drainable{node="n"}', values: 0+0x180}
      - {series: 'hostcap_node_drain_unknown{node="unsure"}', values: 1+0x180}
      - {series: 'hostcap_reserve_kept{instance="lost"}', values: 0+0x180}
      - {series: 'hostcap_reserve_unknown{instance="lost"}', values: 0+0x180}
      - {series: 'hostcap_reserve_unknown{instance="unsure"}', values: 1+0x180}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="HostcapCertificateExpiring"}', value: 1}
          - {labels: '{alertname="HostcapClassDrifted"}', value: 1}
          - {labels: '{alertname="HostcapClassHasNoNodes"}', value: 1}
          - {labels: '{alertname="HostcapClassPending"}', value: 1}
          - {labels: '{alertname="HostcapLabellingFailing"}', value: 1}
          - {labels: '{alertname="HostcapLabelsContested"}', value: 1}
          - {labels: '{alertname="HostcapNoLeader"}', value: 1}
          - {labels: '{alertname="HostcapProbeFailing"}', value: 1}
          - {labels: '{alertname="HostcapProbeStuck"}', value: 1}
          - {labels: '{alertname="HostcapReconcileFailing"}', value: 1}
          - {labels: '{alertname="HostcapStaleLabels"}', value: 1}
          - {labels: '{alertname="HostcapNodeDrainUnknown"}', value: 1}
          - {labels: '{alertname="HostcapNodeNotDrainable"}', value: 1}
          - {labels: '{alertname="HostcapReserveLost"}', value: 1}
          - {labels: '{alertname="HostcapReserveUnknown"}', value: 1}
          - {labels: '{alertname="HostcapVmLostLastTarget"}', value: 1}
          - {labels: '{alertname="HostcapVmVerdictsUnknown"}', value: 1}
          - {labels: '{alertname="HostcapVmWatchFailing"}', value: 1}
          - {labels: '{alertname="HostcapVmsWithoutTarget"}', value: 1}
  # Several fleets behind node_exporter: none hides another, and an old or missing file is no answer.
  - interval: 1m
    input_series:
      - {series: 'hostcap_reserve_kept{job="node",instance="kept"}', values: 1+0x180}
      - {series: 'hostcap_reserve_unknown{job="node",instance="kept"}', values: 0+0x180}
      - {series: 'hostcap_textfile_timestamp_seconds{job="node",instance="kept"}', values: 0+60x180}
      - {series: 'hostcap_reserve_kept{job="node",instance="lost"}', values: 0+0x180}
      - {series: 'hostcap_reserve_unknown{job="node",instance="lost"}', values: 0+0x180}
      - {series: 'hostcap_textfile_timestamp_seconds{job="node",instance="lost"}', values: 0+60x180}
      - {series: 'hostcap_reserve_kept{job="node",instance="unread"}', values: 0+0x180}
      - {series: 'hostcap_reserve_unknown{job="node",instance="unread"}', values: 1+0x180}
      - {series: 'hostcap_textfile_timestamp_seconds{job="node",instance="unread"}', values: 0+60x180}
      - {series: 'hostcap_reserve_kept{job="node",instance="old"}', values: 1+0x180}
      - {series: 'hostcap_reserve_unknown{job="node",instance="old"}', values: 0+0x180}
      - {series: 'hostcap_textfile_timestamp_seconds{job="node",instance="old"}', values: 0+0x180}
      - {series: 'hostcap_reserve_kept{job="node",instance="gone"}', values: 1+0x60 stale}
      - {series: 'hostcap_reserve_unknown{job="node",instance="gone"}', values: 0+0x60 stale}
      - {series: 'hostcap_textfile_timestamp_seconds{job="node",instance="gone"}', values: 0+60x60 stale}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing",alertname=~"HostcapReserve.*"})
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="HostcapReserveLost",instance="lost"}', value: 1}
          - {labels: '{alertname="HostcapReserveUnknown",instance="unread"}', value: 1}
          - {labels: '{alertname="HostcapReserveUnknown",instance="old"}', value: 1}
          - {labels: '{alertname="HostcapReserveUnknown",instance="gone"}', value: 1}
