{{- with .Values.agent }}
{{- if and .enabled (not .libvirtDir) (or .takeOver (eq .access "libvirtFiles")) }}
{{- fail "agent.takeOver and agent.access=libvirtFiles need agent.libvirtDir" }}
{{- end }}
{{- if and .enabled .kubeletDir (eq .access "libvirtFiles") }}
{{- fail "agent.kubeletDir needs root, which agent.access=libvirtFiles gives up" }}
{{- end }}
{{- end }}

{{- /* The controller would not start there. */}}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" (include "hostcap.crd" .) }}
{{- $isDeckhouses := eq (dig "metadata" "labels" "heritage" "" $crd) "deckhouse" }}
{{- $onlyWatches := and (include "hostcap.watchesVms" .) (not .Values.webhooks.enabled) }}
{{- if and $isDeckhouses .Values.controller.enabled (not $onlyWatches) (not (has "--force" (.Values.controller.extraArgs | default list))) }}
{{- fail "Deckhouse keeps this cluster's VirtualMachineClasses: install with controller.enabled=false, or with webhooks.enabled=false and controller.watchVms=true to watch only its VMs" }}
{{- end }}
