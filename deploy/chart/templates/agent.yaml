{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $opensKvm := ne $agent.access "libvirtFiles" }}
{{- $resources := deepCopy ($agent.resources | default dict) }}
{{- if eq $agent.access "devicePlugin" }}
{{- $resources = merge $resources (dict "limits" (dict $agent.kvmResource "1")) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "hostcap.metadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "hostcap.selector" "agent" | nindent 6 }}
  updateStrategy:
    # Labels outlive the pod, so a quick roll-out disturbs nothing.
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "hostcap.labels" (list . "agent") | nindent 8 }}
      {{- with $agent.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: hostcap-agent
      {{- include "hostcap.placement" (list . $agent) | nindent 6 }}
      containers:
        - name: agent
          {{- include "hostcap.image" . | nindent 10 }}
          args:
            - agent
            - --node-name=$(NODE_NAME)
            - --interval={{ $agent.interval }}
            {{- if $opensKvm }}
            - --root=/host
            {{- if $agent.libvirtDir }}
            - --libvirt-dir=/libvirt
            {{- end }}
            {{- else }}
            - --from=/libvirt
            {{- end }}
            {{- if $agent.takeOver }}
            - --take-over
            {{- end }}
            {{- include "hostcap.daemonArgs" . | nindent 12 }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: metrics, containerPort: 8080}
          {{- include "hostcap.probes" . | nindent 10 }}
          resources: {{ toJson $resources }}
          securityContext:
            {{- if eq $agent.access "privileged" }}
            # Without a device plugin, nothing less lets a container open a device of the host.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- else }}
            {{- include "hostcap.confined" (ternary 0 65532 $opensKvm) | nindent 12 }}
            {{- end }}
          volumeMounts:
            {{- if $opensKvm }}
            - {name: dev, mountPath: /host/dev, readOnly: true}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            {{- end }}
            {{- if $agent.libvirtDir }}
            - {name: libvirt, mountPath: /libvirt, readOnly: true}
            {{- end }}
            {{- if $agent.kubeletDir }}
            - {name: cpu-manager, mountPath: /host/var/lib/kubelet/cpu_manager_state, readOnly: true}
            {{- end }}
      volumes:
        {{- if $opensKvm }}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: proc, hostPath: {path: /proc, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        {{- end }}
        {{- with $agent.libvirtDir }}
        - {name: libvirt, hostPath: {path: {{ quote . }}, type: Directory}}
        {{- end }}
        {{- with $agent.kubeletDir }}
        - {name: cpu-manager, hostPath: {path: {{ printf "%s/cpu_manager_state" . | quote }}, type: File}}
        {{- end }}
{{- end }}
