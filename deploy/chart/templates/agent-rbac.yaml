{{- if .Values.agent.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hostcap.metadata" (list . "agent") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "hostcap.clusterMetadata" (list . "agent") | nindent 2 }}
rules:
  # The admission policy of the same name narrows `patch`.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  {{- if .Values.agent.takeOver }}
  # To see whether a VM needs a label before it goes.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "hostcap.clusterMetadata" (list . "agent") | nindent 2 }}
{{ include "hostcap.binding" (list . "agent" "ClusterRole") }}
{{- end }}
