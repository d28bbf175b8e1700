apiVersion: v2
name: hostcap
description: Labels each node with what it can give a guest, and keeps every VirtualMachineClass true
type: application
version: 0.2.0
appVersion: 0.2.0
# From 1.32 a service account's token names its pod's node, which confines each agent.
kubeVersion: ">=1.32.0-0"
keywords: [kubevirt, kvm, cpu, live-migration]
