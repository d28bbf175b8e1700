groups:
  - name: hostcap-vms
    rules:
      - alert: HostcapVmLostLastTarget
        # Only a VM that could move before: one with a GPU or a local disk never could.
        expr: >-
          max by (namespace, name) (hostcap_vm_migration_targets) == 0
          and max by (namespace, name) (max_over_time(hostcap_vm_migration_targets[1d])) > 0
          unless max by (namespace, name) (hostcap_vm_unknown_migration_targets) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: VM {{ $labels.namespace }}/{{ $labels.name }} can no longer migrate to any node.
          description: >-
            A drain of its node would hang or shut it down.
            `kubectl describe vmi -n {{ $labels.namespace }} {{ $labels.name }}` shows the Event with the cause, and
            `hostcap check --cluster` gives the remedy. Restore the node that it lost, or restart the VM with a CPU and
            a placement that more nodes offer.
      - alert: HostcapVmsWithoutTarget
        expr: max by (cause) (hostcap_vms_without_target{state="stuck"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Running VMs that cannot migrate because of {{ $labels.cause }}: {{ $value }}."
          description: >-
            `hostcap check --cluster --summary` names each VM with its remedy.
            If these VMs are meant to stay where they are, silence this cause.
      - alert: HostcapVmVerdictsUnknown
        expr: max by (cause) (hostcap_vms_without_target{state="unknown"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Running VMs that may not be able to migrate because of {{ $labels.cause }}: {{ $value }}."
          description: >-
            hostcap lacks the evidence to judge them. The controller's log names a missing permission, and
            `hostcap check --cluster --summary` says what else is missing.
      - alert: HostcapNodeNotDrainable
        expr: max by (node) (hostcap_node_drainable) == 0 unless max by (node) (hostcap_node_drain_unknown) == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A drain of {{ $labels.node }} would shut a VM down, or hang on one.
          description: >-
            `hostcap check --cluster --drain {{ $labels.node }}` names the VMs, and says whether each lacks a node that
            can run it, free room or an evictionStrategy. Fix that before the node's next maintenance.
      - alert: HostcapNodeDrainUnknown
        expr: max by (node) (hostcap_node_drain_unknown) == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: It is not known whether {{ $labels.node }} can be drained.
          description: >-
            `hostcap check --cluster --drain {{ $labels.node }}` names the quota, the disruption budget, the migration
            or the missing evidence. The controller's log names a missing permission.
      - alert: HostcapVmWatchFailing
        # A watch that fails again and again is back for a moment now and then.
        expr: max(avg_over_time(hostcap_vm_watch_current[5m]) and hostcap_vm_watch_current) < 0.5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The controller cannot follow the VMs, so their gauges are withdrawn and no other alert about them can fire.
          description: >-
            The leader's log names the list or watch that fails. For a missing permission, reapply the chart's roles.
            The gauges are also withdrawn while the cluster serves no VirtualMachineInstances.
      - alert: HostcapReserveLost
        # By instance, so that a fleet which keeps its reserve does not hide one which has lost it.
        expr: max by (job, instance) (hostcap_reserve_kept == 0 unless hostcap_reserve_unknown == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: If a node fails, some VMs cannot start again ({{ $labels.instance }}).
          description: >-
            `hostcap capacity`, with `--cluster` or a collected folder, names the nodes and the VMs, and gives the
            cheapest cure that it finds. The nodes are those whose hostcap_node_failure_survived is 0.
      - alert: HostcapReserveUnknown
        # node_exporter goes on serving a file that nothing renews, and says nothing of one that is gone.
        expr: >-
          max by (job, instance) (hostcap_reserve_unknown) == 1
          or time() - max by (job, instance) (max_over_time(hostcap_textfile_timestamp_seconds[1d])) > 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: It is not known whether every VM can start again if a node fails ({{ $labels.instance }}).
          description: >-
            `hostcap capacity`, with `--cluster` or a collected folder, says what evidence is missing. Where a timer
            writes the gauges, `journalctl -u hostcap-metrics` names a host that could not be read, and
            `systemctl list-timers` shows whether the timer still runs.
