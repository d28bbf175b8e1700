{{- if .Values.controller.enabled }}
{{- $webhooks := .Values.webhooks }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hostcap.metadata" (list . "controller") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "hostcap.clusterMetadata" (list . "controller") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [virtualization.deckhouse.io]
    resources: [virtualmachineclasses]
    verbs: [get, list, watch, patch]
  - apiGroups: [virtualization.deckhouse.io]
    resources: [virtualmachineclasses/status]
    verbs: [patch]
  # A class is not deleted while a VM uses it.
  - apiGroups: [kubevirt.io, virtualization.deckhouse.io]
    resources: [virtualmachines]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [{{ include "hostcap.crd" . }}]
    verbs: [get, update]
  # The admission policy of the same name limits this to that CRD.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create]
  # A repeated Event is patched with its count.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  {{- if include "hostcap.watchesVms" . }}
  # The VM watch: what runs, the room that is taken, where disks can be reached, and what can
  # hold a drain up.
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances, virtualmachineinstancemigrations, kubevirts]
    verbs: [list, watch]
  - apiGroups: [internal.virtualization.deckhouse.io]
    resources:
      - internalvirtualizationvirtualmachineinstances
      - internalvirtualizationvirtualmachineinstancemigrations
      - internalvirtualizationkubevirts
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods, namespaces, persistentvolumeclaims, persistentvolumes, resourcequotas, limitranges]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [list, watch]
  # Only Deckhouse's own VM says whether a migration copies its local disks.
  - apiGroups: [virtualization.deckhouse.io]
    resources: [virtualmachines]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [longhorn.io]
    resources: [replicas]
    verbs: [list, watch]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [list, watch]
  {{- end }}
  {{- if $webhooks.enabled }}
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [get]
  # Only the launcher pod remembers the CPU that a host-model guest began with.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # A VM is judged with the cluster's defaults, its instancetype and its preference.
  - apiGroups: [kubevirt.io]
    resources: [kubevirts]
    verbs: [list]
  - apiGroups: [instancetype.kubevirt.io]
    resources:
      - virtualmachineclusterinstancetypes
      - virtualmachineclusterpreferences
      - virtualmachineinstancetypes
      - virtualmachinepreferences
    verbs: [get]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: ["{{ include "hostcap.name" $ }}-webhooks"]
    verbs: [get, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "hostcap.clusterMetadata" (list . "controller") | nindent 2 }}
{{ include "hostcap.binding" (list . "controller" "ClusterRole") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hostcap.metadata" (list . "controller") | nindent 2 }}
# RBAC cannot limit `create` to a name.
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete]
  {{- if and $webhooks.enabled (not $webhooks.certManager.enabled) }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: ["{{ include "hostcap.name" $ }}-tls"]
    verbs: [get, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "hostcap.metadata" (list . "controller") | nindent 2 }}
{{ include "hostcap.binding" (list . "controller" "Role") }}
{{- end }}
