# What every object's name starts with, in place of "hostcap".
fullnameOverride: ""
# Labels for every object, pod and class.
commonLabels: {}
# Labels for every pod. `agent` and `controller` each take their own as well.
podLabels: {}

# VirtualMachineClasses to apply after each install and upgrade. One that leaves this list stays in
# the cluster.
#   - name: generic
#     labels: {}
#     annotations: {}
#     spec:
#       cpu: {type: Discovery}
classes: []

# Adds a SecurityContextConstraints for the agent, and lets OpenShift choose the pods' user IDs.
openshift: false

image:
  # A released chart names its own image. From a checkout, build one with deploy/Containerfile.
  repository: hostcap
  # The chart's appVersion if empty.
  tag: ""
  # Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

log:
  format: json
  level: info

# The address that listeners bind in their pods: "[::]" on a cluster with only IPv6.
bindAddress: 0.0.0.0

agent:
  enabled: true
  # Where the facts come from:
  #   privileged    /dev/kvm, in a privileged container
  #   devicePlugin  /dev/kvm, granted by a device plugin as `kvmResource`; no capabilities
  #   libvirtFiles  only the files in `libvirtDir`; not root, and no other part of the host
  access: privileged
  kvmResource: devices.kubevirt.io/kvm
  # A directory on each host with libvirt's answers, under KubeVirt's file names.
  libvirtDir: ""
  # The kubelet's directory, such as /var/lib/kubelet, for the label kubevirt.io/cpumanager.
  # The agent can then read the kubelet's own files there, but not the volumes of pods.
  kubeletDir: ""
  # Replace KubeVirt's node labeller. Needs `libvirtDir`.
  takeOver: false
  interval: 5m
  extraArgs: []
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 64Mi}

controller:
  # Where Deckhouse's own controller keeps the classes, turn off either this or the webhooks.
  enabled: true
  replicas: 2
  # How long a Discovery result must hold before it is frozen.
  settle: 60s
  # Also serve v1alpha2, through the conversion webhook. Needs `webhooks.enabled`.
  serveV1alpha2: true
  # Keep metrics and Events on whether each running VM can migrate: true, false, or auto for on
  # where the cluster serves KubeVirt's or Deckhouse's VMs. It lets the controller read all pods.
  watchVms: auto
  # Off, the VM watch serves no series for each VM; its totals and Events stay.
  perVmMetrics: true
  # What the VM watch takes to hold where nothing shows it: any of storage, networks and cluster.
  assume: []
  extraArgs: []
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    # The VM watch takes up to 35 KiB for each running VM.
    limits: {memory: 1Gi}

webhooks:
  enabled: true
  # Where the API server calls, in place of the Service: for a controller outside the cluster.
  url: ""
  certManager:
    # Off, the controller makes and rotates its own certificate.
    enabled: false
    # An issuer that fills in ca.crt. If empty, the chart makes a CA of its own.
    issuerRef: {}

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  alerts: false
  # Labels by which your Prometheus selects them.
  labels: {}
  # The VM watch's dashboard, as a ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: false
